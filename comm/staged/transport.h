#pragma once

#include <memory>
#include <string>

#include <braid/comm/communicator.h>
#include <braid/comm/world.h>

namespace braid::gpu {

struct StagingOptions {
  std::string reason;                      ///< Why staging was chosen, for the description.
  int64_t piece_bytes = int64_t{8} << 20;  ///< Larger collectives go through pinned memory a piece at a time.
};

/// A transport for any device: a call downloads its tensors, runs on the host, and uploads the results, all on its
/// stream. Each communicator pins one piece, or as much as its largest exchange needs.
std::unique_ptr<Transport> stage_over_ucx(Device& device, const World& world, const StagingOptions& options);

}  // namespace braid::gpu
