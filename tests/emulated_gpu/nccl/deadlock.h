#pragma once

#include <vector>

#include "tests/emulated_gpu/nccl/communicator.h"

namespace braid::emulated {

/// Fails the waiting communicators of a process that is part of a deadlock, on however many communicators.
///
/// A process publishes its stall: 0 unless it is `stalled`, and then one more than the least among the peers that it
/// waits for. Behind a peer that is busy, frozen or dead, that stays small. Only in a cycle does it grow without end.
void watch_for_deadlock(const std::vector<std::shared_ptr<Communicator>>& communicators, bool stalled);

}  // namespace braid::emulated
