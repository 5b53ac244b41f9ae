#pragma once

#include <functional>
#include <optional>

#include <braid/config/config.h>
#include <braid/config/model_shape.h>
#include <braid/parallel/layer.h>

namespace braid {

/// Throws a ConfigError if a transformer of this shape cannot be split over parallel.tensor ranks.
void check_tensor_degree(const Config& config, const ModelShape& shape);

/// What a pipeline has to cut.
struct ModelDepth {
  int64_t layers;       ///< Between the first one and the head.
  int64_t most_chunks;  ///< If they are balanced by cost.
};

/// Returns the data degree. Throws a ConfigError with the remedy if the model cannot be split as config.parallel asks,
/// or if that does not make `ranks` ranks. Without `ranks`, the default degree fills the devices.
int resolve_data_degree(const Config& config, ModelDepth depth, std::optional<int> ranks);

/// Checks that a program's own model can be split as `config` asks, given each tensor rank's part of it.
/// Throws a Bug for a model that is malformed, and a ConfigError for a layout that it does not allow.
void check_model(const Config& config, const std::function<Model(int tensor_rank)>& part_of);

}  // namespace braid
