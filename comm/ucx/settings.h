#pragma once

#include <map>
#include <string>

#include <braid/comm/world.h>

namespace braid::ucx {

/// UCX's options, by their names without the prefix UCX_.
using Settings = std::map<std::string, std::string>;

/// Collective. Braid's defaults for this job, each replaced by the user's variable where that is set.
Settings choose_settings(const World& world);

/// From now on, only this user can attach the System V segments that UCX creates in this process.
///
/// UCX asks for mode 660 and has no setting for it, so any member of the user's group could read and change tensors.
/// Changing the mode afterwards would leave a gap, and would miss the segments that UCX adds in the middle of a run. So
/// this points libucs's own import of shmget() at a function that drops the group's rights. No other library's calls
/// are affected.
void make_shared_memory_private();

}  // namespace braid::ucx
