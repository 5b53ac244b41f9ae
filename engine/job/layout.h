#pragma once

#include <optional>

#include <braid/config/model_shape.h>
#include <braid/parallel/pipeline/schedule.h>

namespace braid {

/// The pipeline that config.parallel asks for.
Pipeline pipeline_of(const ParallelConfig& parallel);

/// Throws a ConfigError if a transformer of this shape cannot be split over parallel.tensor ranks.
void check_tensor_degree(const Config& config, const ModelShape& shape);

/// What a pipeline has to cut.
struct ModelDepth {
  int64_t layers;       ///< Between the first one and the head.
  int64_t most_chunks;  ///< If they are balanced by cost.
};

/// Returns the data degree. Throws a ConfigError with the remedy if the model cannot be split as config.parallel asks,
/// or if that does not make `ranks` ranks. Without `ranks`, the default degree fills the devices.
int resolve_layout(const Config& config, ModelDepth depth, std::optional<int> ranks);

}  // namespace braid
