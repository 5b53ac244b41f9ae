#include "tools/cli/help.h"

#include <fmt/core.h>

#include "config/spelling.h"
#include "tools/cli/terminal.h"

namespace braid::cli {
namespace {

class PlainFormatter final : public CLI::Formatter {
 public:
  // CLI11 gives the type and then each validator, as in "TEXT:{a,b}" or "INT:INT in [1 - 8]".
  std::string make_option_opts(const CLI::Option* option) const override {
    const std::string type = option->get_type_name();
    if (const size_t choices = type.find('{'); choices != type.npos) return " " + type.substr(choices);
    if (option->get_positional() || option->get_type_size() == 0) return "";
    const std::string kind = type.substr(0, type.find(':'));
    return " " + (kind.ends_with("INT") ? "N" : kind == "FLOAT" ? "NUMBER" : kind);
  }

  std::string make_option_desc(const CLI::Option* option) const override {
    const std::string value = option->get_default_str();
    return option->get_description() + (option->get_required() && !option->get_positional() ? " [required]"
                                        : value.empty()                                     ? ""
                                                        : fmt::format(" [{}]", value));
  }
};

std::vector<std::string_view> command_names(const CLI::App& app) {
  std::vector<std::string_view> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  return names;
}

[[noreturn]] void refuse_command(const CLI::App& app, const std::string& word) {
  throw ConfigError(
      fmt::format("{} is no command; {}", settings::excerpt(word), settings::advise_on_name(word, command_names(app))));
}

// Other trainers take their settings as flags.
std::string advise_on_flag(const CLI::App& command, const std::string& flag) {
  std::vector<std::string_view> flags;
  for (const CLI::Option* option : command.get_options())
    flags.insert(flags.end(), option->get_lnames().begin(), option->get_lnames().end());
  std::string name = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
  if (const auto near = settings::nearest(name, flags); !near.empty())
    return fmt::format("did you mean --{}?", near.front());
  if (!command.get_option_no_throw("KEY=VALUE") && !command.get_option_no_throw("SETTINGS"))
    return "see braid help " + command.get_name();
  std::ranges::replace(name, '-', '_');
  const std::vector<std::string_view> keys = config_keys();
  if (std::ranges::count(keys, name) > 0) return fmt::format("write a setting as {}=VALUE", name);
  return settings::advise_on_key(name, keys) + " (a setting is written as KEY=VALUE)";
}

}  // namespace

std::shared_ptr<CLI::Formatter> plain_formatter() { return std::make_shared<PlainFormatter>(); }

std::string format_examples(std::initializer_list<std::string_view> examples) {
  std::string text = "Examples:";
  for (const std::string_view example : examples) text += fmt::format("\n  braid {}", example);
  return text;
}

int print_help(CLI::App& app, const std::string& command) {
  app.clear();  // or it would show the help of `help`
  if (!command.empty() && std::ranges::count(command_names(app), command) == 0) refuse_command(app, command);
  print(command.empty() ? app.help() : app.get_subcommand(command)->help(app.get_name()));
  return 0;
}

void refuse_unknown_arguments(const CLI::App& app) {
  std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
  std::erase(unknown, "--");
  if (app.get_subcommands().empty()) {
    if (!unknown.empty()) refuse_command(app, unknown.front());
    throw ConfigError(fmt::format("a command is required: {}", settings::join(command_names(app), "or")));
  }
  if (unknown.empty()) return;
  const CLI::App& command = *app.get_subcommands().front();
  const std::string& word = unknown.front();
  if (!word.starts_with('-'))
    throw ConfigError(
        fmt::format("{} was not expected; see braid help {}", settings::excerpt(word), command.get_name()));
  const std::string flag = settings::excerpt(word.substr(0, word.find('=')));
  throw ConfigError(fmt::format("{} has no option {}; {}", command.get_name(), flag, advise_on_flag(command, flag)));
}

}  // namespace braid::cli
