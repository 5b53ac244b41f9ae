#pragma once

#include "braid/config/config.h"
#include "braid/config/fields.h"

namespace braid::settings {

struct Key {
  std::string_view name;  ///< Dotted.
  Field field;
  std::string_view required_as;  ///< What to set it to, if it cannot be left out.
};

/// Every key, bound to its member of `config`, in the order of the manual. Reading, overrides, range checks and
/// writing all work from this one table.
std::vector<Key> keys_of(Config& config);

}  // namespace braid::settings
