#pragma once

#include <braid/comm/world.h>
#include "engine/job/job.h"

namespace braid {

// Checks before step 1, of what would otherwise end a run hours later.

/// Collective. Empty if each machine has the memory that its ranks ask for together, and otherwise says which lacks it.
std::string host_memory_shortage(const World& world, int64_t bytes);

/// Collective. Throws a ConfigError unless every machine sees the `output` that rank 0 has locked with `token`.
void require_shared_output(const Config& config, const World& world, const std::string& token);

/// Throws a ConfigError unless the disk has room for the checkpoints, of `bytes` each, that are due after `step`.
void require_disk_space(const Config& config, int64_t step, int64_t bytes);

}  // namespace braid
