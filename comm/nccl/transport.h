#pragma once

#include <memory>

#include <braid/comm/communicator.h>
#include <braid/comm/world.h>
#include "kernels/cuda/gpu.h"

namespace braid::nccl {

/// A transport for tensors on `gpu`. NCCL's variables of gpu/variables.h are set for as long as it lives. Throws a
/// DeviceError if the NCCL that was loaded is too old.
std::unique_ptr<Transport> make_transport(cuda::Gpu& gpu, const World& world, SumOrder order);

}  // namespace braid::nccl
