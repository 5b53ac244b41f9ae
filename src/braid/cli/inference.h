#pragma once

#include "braid/braid.h"

namespace braid::cli {

/// `braid eval`. The first of `settings` may be a configuration's file, and the others are overrides.
int evaluate(const std::string& model, const std::vector<std::string>& settings);

/// `braid sample`.
int sample(const std::string& model, const std::vector<std::string>& overrides, const Sampling& sampling);

}  // namespace braid::cli
