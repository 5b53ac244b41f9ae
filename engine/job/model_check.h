#pragma once

#include <functional>

#include <braid/config/config.h>
#include <braid/parallel/layer.h>

namespace braid {

/// Checks that a program's own model can be split as `config` asks, given each tensor rank's part of it.
/// Throws a Bug for a model that is malformed, and a ConfigError for a layout that it does not allow.
void check_model(const Config& config, const std::function<Model(int tensor_rank)>& part_of);

}  // namespace braid
