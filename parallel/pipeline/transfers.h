#pragma once

#include <span>

#include <braid/parallel/pipeline/schedule.h>

namespace braid {

/// A chunk's estimated times, in any unit and above zero.
struct ChunkCost {
  int64_t forward = 1;
  int64_t input_gradient = 1;
  int64_t weight_gradient = 1;
};

/// Adds the sends and receives to any schedule. Throws a Bug that shows the stuck actions if it cannot run.
///
/// It plays the schedule through with the given costs, and sorts all actions and transfers of all stages by the time
/// at which they end. Each stage's program is a subsequence of that one order, so nothing can deadlock even if every
/// send blocks until it is received. And a receive comes before the action during which its data is due, so the two
/// overlap. Wrong costs can cost time, but never correctness.
Schedule add_transfers(const Schedule& schedule, std::span<const ChunkCost> costs);

}  // namespace braid
