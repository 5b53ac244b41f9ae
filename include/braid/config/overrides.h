#pragma once

#include <braid/config/config.h>

namespace braid {

/// Applies arguments such as "parallel.tensor=2", in order. Throws ConfigError.
void apply_overrides(Config& config, const std::vector<std::string>& overrides);

}  // namespace braid
