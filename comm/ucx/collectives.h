#pragma once

#include <vector>

#include "comm/ucx/link.h"

// The algorithms behind Communicator's methods. Members talk to each other directly. That sends no more than a ring,
// takes fewer rounds, and brings all terms of a sum to one place, where they are added in the order of the members.
// So the bits of a sum depend neither on the tensor's size nor on the algorithm.

namespace braid::ucx {

/// What one step of a reduction receives from all peers together: small enough to be summed out of the cache.
inline constexpr int64_t largest_chunk_bytes = 128 << 10;

Routine all_reduce(Link& link, Tensor data);
Routine reduce_scatter(Link& link, Tensor data);
Routine all_gather(Link& link, Tensor whole, Tensor part);
Routine broadcast(Link& link, Tensor data, int root);
Routine exchange(Link& link, std::vector<Transfer> transfers);
/// Moves no data: agreeing on the call is the barrier.
Routine barrier(Link& link);

}  // namespace braid::ucx
