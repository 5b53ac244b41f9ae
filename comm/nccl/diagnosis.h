#pragma once

#include <braid/comm/world.h>
#include "comm/nccl/ledger.h"

namespace braid::nccl {

// NCCL knows of no deadline and names no rank. These find the cause through the store, and make it the job's fault.

/// Throws a CommError if the job has a fault, or the stalled calls can never finish or have missed the deadline.
void check_peers(const World& world, const Ledger::Stall& stall);

/// The error to throw after NCCL has reported one. It may wait briefly to hear of a peer's death.
CommError explain(const World& world, const Group& group, ncclResult_t status);

}  // namespace braid::nccl
