#pragma once

#include <braid/comm/world.h>
#include "engine/checkpoint/checkpoint.h"
#include "engine/job/job.h"

namespace braid {

/// Collective. Rank 0 reads samples, evenly spread if they are many. In that case it also hashes each file, unless the
/// job's origin has seen it with the same size and time.
DataIdentity identify_data(const Job& job, const World& world, const OnDataProgress& progress);

/// Says how `now` differs from `before`, as far as both tell. Empty if it does not.
std::string describe_change(const DataIdentity& before, const DataIdentity& now);

}  // namespace braid
