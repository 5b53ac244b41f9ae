#pragma once

#include <map>
#include <optional>
#include <string>

#include "tools/cli/launch_values.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace braid::cli {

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
