#pragma once

#include <braid/parallel/pipeline/schedule.h>
#include "memory/zero/zero_policy.h"
#include "parallel/partition.h"

namespace braid {

/// Turns a schedule into all that the partition's stage does: its modules, transfers, gathers and reductions.
///
/// Transient memory is bounded by construction. The weights of at most three consecutive modules are gathered, and the
/// full gradients of at most two exist: one being written while the last is being reduced.
Program lower(const Schedule& schedule, const Partition& partition, ZeroPolicy zero);

}  // namespace braid
