#pragma once

#include "braid/comm/communicator.h"
#include "braid/comm/world.h"
#include "braid/kernels/operators.h"

namespace braid {

// The short form of `braid doctor`, for the start of a run. Both throw a DeviceError that names what is wrong.

/// Runs every operator once, at small sizes and in this type, against the CPU on one thread. Attention has the given
/// heads, at a short sequence.
void check_device(Device& device, DType dtype, const AttentionShape& attention);

/// Collective. One small all-reduce, all-gather and reduce-scatter over all ranks, in a group named "check". If one
/// rank gets a wrong result, all throw.
void check_transport(Device& device, Transport& transport, const World& world);

}  // namespace braid
