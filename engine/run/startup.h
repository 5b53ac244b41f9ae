#pragma once

#include <string>
#include <vector>

#include <braid/comm/world.h>
#include "engine/job/job.h"
#include "parallel/partition.h"

namespace braid {

/// Throws a ConfigError if `output` is set and cannot be written.
void check_output(const Config& config);

/// Collective. Waits for the data to be prepared, and throws a ConfigError unless all ranks have one configuration.
Job agree_on_job(Config config, World& world, JobOptions options);

/// One rank's line in the log: its place, device, modules and memory.
std::string describe_rank(const Job& job, int rank, const Partition& partition, const Device& device,
                          const MemoryUsage& memory);

/// Collective. A line for each kind of mask in any rank's `uses`, with the method that serves it.
std::vector<std::string> describe_attention(const Job& job, const World& world, Device& device,
                                            std::span<const AttentionUse> uses);

/// The lines that a run starts with: model, layout, batch and data.
std::vector<std::string> describe_job(const Job& job);

}  // namespace braid
