#pragma once

#include <span>

#include <braid/plan/plan.h>
#include "engine/job/job.h"
#include "kernels/meta/trace.h"

namespace braid {

/// The ranks that stand for all others, in order, with nothing but their places filled in.
///
/// Replicas differ only in what their equal shards hold, and the first counts and saves the most. Tensor ranks are
/// alike if their pieces of all parameters are, but a program's own layers may tell any two apart.
std::vector<RankPlan> distinct_ranks(const Job& job);

/// Makes the traces of some `ranks` those of a whole job, for the simulator. Ranks are numbered anew, groups lose their
/// other members, and transfers with those are left out.
void close_ranks(std::span<meta::Trace> traces, std::span<const RankPlan> ranks);

}  // namespace braid
