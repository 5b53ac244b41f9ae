#include "tools/cli/settings.h"

#include <fmt/core.h>

#include "config/hub_address.h"
#include "config/spelling.h"
#include "models/family.h"
#include "tools/cli/terminal.h"

namespace braid::cli {
namespace {

std::string family_names() {
  std::vector<std::string_view> names;
  for (const Family& family : families()) names.push_back(family.name);
  return settings::join(names, "or");
}

}  // namespace

Settings::Settings(std::vector<std::string> words) : overrides(std::move(words)) {
  if (overrides.empty()) return;
  if (is_hub_address(overrides.front())) overrides.front().insert(0, "model.from=");
  std::error_code no_file;
  if (overrides.front().find('=') != std::string::npos && !std::filesystem::is_regular_file(overrides.front(), no_file))
    return;
  file = find_ready(ReadyKind::config, "CONFIG", overrides.front());
  overrides.erase(overrides.begin());
}

Config Settings::load() const {
  if (!file.empty()) return load_config(file, overrides);
  if (overrides.empty())
    throw ConfigError("CONFIG is missing; give a YAML file, a ready one such as quickstart, or settings as KEY=VALUE");
  return config_from_overrides(overrides);
}

int list_ready(ReadyKind kind) {
  for (const auto& [name, file] : ready_files(kind)) print_line(name);
  return 0;
}

int list_keys() {
  for (const auto& [name, default_value, meaning] : describe_keys()) {
    const std::string text =
        name == "model.arch" ? fmt::format("{}: {}", meaning, family_names()) : std::string(meaning);
    print_line(fmt::format("{:<38} {} [{}]", name, text, default_value));
  }
  return 0;
}

std::string find_ready(ReadyKind kind, std::string_view what, const std::string& argument) {
  if (argument.empty()) throw ConfigError(fmt::format("{} is empty", what));
  try {
    return find_ready_file(kind, argument, argument);
  } catch (const ConfigError& error) {
    throw ConfigError(fmt::format("{} {}", what, error.what()));
  }
}

}  // namespace braid::cli
