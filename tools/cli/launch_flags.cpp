#include "tools/cli/launch_flags.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <fmt/ranges.h>

namespace braid::cli {
namespace {

// Always decimal, whatever the locale.
template <class Number>
bool read_number(const std::string& text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size();
}

struct Flag {
  const char* name;
  const char* value;  // null for a switch
  const char* help;
  const char* short_form = nullptr;
};

constexpr std::array flags{
    Flag{"nproc-per-node", "N|auto|cpu|gpu", "Ranks on this node [1]", "--nproc"},
    Flag{"nnodes", "N|MIN:MAX", "Nodes. With a range, they may join and leave [1]", "--nnode"},
    Flag{"standalone", nullptr, "One node, whatever the rendezvous flags say"},
    Flag{"rdzv-backend", "static|c10d", "Node 0 leads, or the node that has the endpoint [static]"},
    Flag{"rdzv-endpoint", "HOST[:PORT]", "Where the nodes meet [port 29400]"},
    Flag{"rdzv-id", "ID", "The job's name, the same on all nodes"},
    Flag{"rdzv-conf", "KEY=VALUE,...",
         "join_timeout, last_call_timeout, keep_alive_interval, keep_alive_max_attempt, is_host"},
    Flag{"node-rank", "N", "This node's place in a static rendezvous [0]"},
    Flag{"master-addr", "HOST", "Node 0 of a static rendezvous [127.0.0.1]"},
    Flag{"master-port", "PORT", "Its port [29500], or on one node MASTER_PORT [a free one]"},
    Flag{"local-addr", "HOST", "The leader's address for the ranks [where the launchers reached it]"},
    Flag{"max-restarts", "N", "How often all ranks are started again after a failure [0]"},
    Flag{"signals-to-handle", "LIST", "Signals that stop the job [SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1]"},
    Flag{"shutdown-timeout", "SECONDS", "How long the ranks then have to exit [30, but Braid's may finish their save]"},
    Flag{"monitor-interval", "SECONDS", "Has no effect: a rank's end is noticed at once"},
    Flag{"start-method", "METHOD", "Has no effect on a program, as under torchrun"},
    Flag{"role", "NAME", "ROLE_NAME [default]"},
    Flag{"module", nullptr, "PROGRAM is a Python module", "-m"},
    Flag{"no-python", nullptr, "Run PROGRAM itself, even if it looks like a Python script"},
    Flag{"run-path", nullptr, "PROGRAM is a Python script, whatever it looks like"},
    Flag{"log-dir", "FOLDER", "Where the logs go [a temporary folder]"},
    Flag{"redirects", "STREAMS", "To files: 1 output, 2 errors, 3 both, or by local rank, as in 0:1,1:3", "-r"},
    Flag{"tee", "STREAMS", "To files and to the console", "-t"},
    Flag{"local-ranks-filter", "LIST", "Only these local ranks reach the console"},
    Flag{"numa-binding", "MODE", "node, socket, exclusive (cores of its own for each rank) or core-complex"},
    Flag{"virtual-local-rank", nullptr, "Refused"},
    Flag{"logs-specs", "NAME", "Refused"},
    Flag{"event-log-handler", "NAME", "Refused"},
    Flag{"duplicate-stdout-filters", "LIST", "Refused"},
    Flag{"duplicate-stderr-filters", "LIST", "Refused"},
};

std::string with_underscores(std::string name) {
  std::ranges::replace(name, '-', '_');
  return name;
}

std::string variable_of(const std::string& name) {
  std::string variable = "PET_" + with_underscores(name);
  for (char& letter : variable) letter = static_cast<char>(std::toupper(letter));
  return variable;
}

}  // namespace

void Value::refuse(std::string_view expected) const {
  throw ConfigError(fmt::format("{} takes {}, not '{}'", source, expected, text));
}

int Value::integer(int least, int most) const {
  int number = 0;
  if (read_number(text, number) && least <= number && number <= most) return number;
  refuse(fmt::format("a whole number from {}{}", least, most == INT32_MAX ? "" : fmt::format(" to {}", most)));
}

std::chrono::duration<double> Value::seconds() const {
  double number = 0;
  if (!read_number(text, number) || !std::isfinite(number) || number < 0) refuse("a number of seconds");
  return std::chrono::duration<double>(number);
}

int Value::signal() const {
  for (int number = 1; number < NSIG; ++number) {
    const char* name = sigabbrev_np(number);
    if (name != nullptr && text == fmt::format("SIG{}", name) && number != SIGKILL && number != SIGSTOP &&
        number != SIGCHLD)
      return number;
  }
  refuse("signals that a launcher can pass on, such as SIGUSR2");
}

int Value::one_of(std::initializer_list<std::string_view> choices) const {
  const auto* found = std::ranges::find(choices, text);
  if (found == choices.end()) refuse(fmt::format("{}", fmt::join(choices, " or ")));
  return static_cast<int>(found - choices.begin());
}

std::vector<Value> Value::parts(char separator) const {
  std::vector<Value> values;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    std::string part = text.substr(start, end - start);
    part.erase(part.find_last_not_of(' ') + 1).erase(0, part.find_first_not_of(' '));
    values.push_back({source, part});
    start = end + 1;
  }
  return values;
}

StreamChoice Value::streams() const {
  constexpr int both = StreamChoice::output | StreamChoice::errors;
  if (text.find(':') == std::string::npos) return {.of_all = integer(0, both)};
  StreamChoice choice;
  for (const Value& entry : parts(',')) {
    const std::vector<Value> pair = entry.parts(':');
    if (pair.size() != 2) refuse("0 to 3, or pairs of a local rank and that, as in 0:1,1:3");
    choice.of_rank[pair[0].integer(0)] = pair[1].integer(0, both);
  }
  return choice;
}

LaunchFlags::LaunchFlags(CLI::App& app) {
  for (const auto& [name, value, help, short_form] : flags) {
    std::string names = fmt::format("--{}", name);
    if (with_underscores(name) != name) names += ",--" + with_underscores(name);
    if (short_form != nullptr) names += fmt::format(",{}", short_form);
    CLI::Option* option =
        value == nullptr ? app.add_flag(names)->disable_flag_override() : app.add_option(names)->type_name(value);
    options_[name] = option->description(help)->take_last();
  }
}

std::optional<Value> LaunchFlags::value(const std::string& name) const {
  const CLI::Option& option = *options_.at(name);
  Value value{variable_of(name)};
  if (!option.empty()) {
    value = {"--" + name, option.results().back()};
  } else if (const char* text = std::getenv(value.source.c_str())) {
    value.text = text;
  }
  return value.text.empty() ? std::nullopt : std::optional(value);
}

bool LaunchFlags::is_set(const std::string& name) const {
  return !options_.at(name)->empty() || (value(name) && value(name)->integer(0, 1) == 1);
}

void LaunchFlags::refuse_unsupported() const {
  const auto refuse = [&](const char* name, std::string_view harmless, std::string_view reason) {
    const std::optional<Value> given = value(name);
    if (given && given->text != harmless)
      throw ConfigError(fmt::format("{} is not supported: {}", given->source, reason));
  };
  refuse("virtual-local-rank", "0", "choose a GPU by LOCAL_RANK");
  refuse("logs-specs", "default", "it names a plug-in of torchrun. Use --log-dir");
  refuse("event-log-handler", "null", "it names a plug-in of torchrun");
  for (const char* name : {"duplicate-stdout-filters", "duplicate-stderr-filters"})
    refuse(name, "", "search the files of --tee");
}

}  // namespace braid::cli
