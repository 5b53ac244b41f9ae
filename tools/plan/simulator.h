#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "kernels/meta/trace.h"

namespace braid {

/// How long one of a rank's operators, copies, host calls or transfers takes once it has started, in any unit.
using Costs = std::function<double(int rank, const meta::Record& record)>;

struct RankTiming {
  double computing = 0;  ///< The compute stream's operators, copies and host calls.
  double idle = 0;       ///< The rest of the step.
  /// The idle time until the rank's last record, by the group whose call the compute stream waited for, whatever held
  /// that call up. A wait for another stream's own work, such as a copy, goes under that stream's name.
  std::map<std::string, double> waiting;
};

struct StepTiming {
  double time = 0;  ///< When the last stream of the last rank ends.
  std::vector<RankTiming> ranks;
};

/// Times the traces of all ranks, given in the order of their ranks, under NCCL's rules:
///
/// - A stream runs its records in order, and only events and the host's synchronize() order two streams.
/// - A rank launches its calls in the order that its host issued them, whatever their communicators. Once launched,
///   they overlap.
/// - A collective starts when all members have launched it, and a send when its receive is launched too. It then takes
///   the longest of their costs. An exchange ends with the last of its transfers.
/// - The ranks' orders must all fit into one. Calls that would finish only if they happened to overlap are a deadlock.
///
/// The host takes no time. Work that overlaps does not slow down, except that the compute stream loses `interference`
/// to each transfer and to each copy on another stream, as these are issued. Each record is visited once. Throws a Bug
/// that shows each stuck rank's call after a deadlock, or both calls if two do not match.
StepTiming simulate(std::span<const meta::Trace> traces, const Costs& costs, const Costs& interference = {});

}  // namespace braid
