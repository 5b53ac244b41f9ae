#pragma once

#include <string>
#include <vector>

#include "braid/comm/world.h"
#include "braid/engine/job.h"
#include "braid/parallel/partition.h"

namespace braid {

/// Collective. Throws a ConfigError that shows the first difference unless all ranks have this configuration.
void require_same_config(const World& world, const Config& config);

/// One rank's line in the log: its place, device, modules and memory.
std::string describe_rank(const Mesh& mesh, const Partition& partition, const Device& device,
                          const MemoryUsage& memory);

/// The lines that a run starts with: model, layout, batch and data.
std::vector<std::string> describe_job(const Job& job);

}  // namespace braid
