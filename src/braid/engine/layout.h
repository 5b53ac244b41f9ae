#pragma once

#include <optional>

#include "braid/config/model_shape.h"

namespace braid {

/// The pipeline that config.parallel asks for.
Pipeline pipeline_of(const ParallelConfig& parallel);

/// Returns the data degree. Throws a ConfigError with the remedy if the model cannot be split as config.parallel asks,
/// or if that does not make `ranks` ranks. Without `ranks`, the default degree fills the devices.
int resolve_layout(const Config& config, const ModelShape& shape, std::optional<int> ranks);

}  // namespace braid
