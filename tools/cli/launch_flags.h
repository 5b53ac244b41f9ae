#pragma once

#include <chrono>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <braid/braid.h>

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace braid::cli {

/// What a user gave one of braidrun's flags. Reading it wrongly throws a ConfigError that names the flag.
struct Value {
  std::string source;
  std::string text;

  [[noreturn]] void refuse(std::string_view expected) const;

  int integer(int least, int most = INT32_MAX) const;
  std::chrono::duration<double> seconds() const;
  int signal() const;
  /// Its index among the `choices`.
  int one_of(std::initializer_list<std::string_view> choices) const;
  /// Without the spaces around them.
  std::vector<Value> parts(char separator) const;
  /// "3", or "0:1,1:2".
  StreamChoice streams() const;
};

/// torchrun's flags, as text. Each has a spelling with underscores too, and takes its default from PET_<NAME>.
class LaunchFlags {
 public:
  explicit LaunchFlags(CLI::App& app);

  /// The value that the user gave, after parsing. `name` has no leading dashes.
  std::optional<Value> value(const std::string& name) const;
  /// For a flag that takes no value.
  bool is_set(const std::string& name) const;
  /// Throws a ConfigError if the user gave one of those that cannot be honoured.
  void refuse_unsupported() const;

 private:
  std::map<std::string, CLI::Option*> options_;
};

}  // namespace braid::cli
