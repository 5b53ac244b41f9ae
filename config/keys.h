#pragma once

#include <braid/config/config.h>
#include "config/fields.h"

namespace braid::settings {

struct Key {
  std::string_view name;  ///< Dotted.
  Field field;
  std::string_view required_as;  ///< What to set it to, if it cannot be left out.
};

/// Every key, bound to its member of `config`, in the order of the manual. Reading, overrides, range checks and
/// writing all work from this one table.
std::vector<Key> keys_of(Config& config);

/// Throws a ConfigError that starts with `locate(name)` for a key that is out of range, or one for all that are
/// missing, after those that `missing` tells of. A value is in range if it can be read back, so settings from code meet
/// the same rules as those from a file.
void check_keys(const std::vector<Key>& keys, const std::function<std::string(std::string_view)>& locate,
                std::vector<std::string> missing = {});

/// YAML of those that are set, in sections.
std::string emit_keys(const std::vector<Key>& keys);

}  // namespace braid::settings
