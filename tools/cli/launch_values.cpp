#include "tools/cli/launch_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include <fmt/ranges.h>

namespace braid::cli {
namespace {

// Always decimal, whatever the locale.
template <class Number>
bool read_number(const std::string& text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size();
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

}  // namespace braid::cli
