#pragma once

#include <memory>

#include "braid/comm/communicator.h"
#include "braid/comm/world.h"
#include "braid/kernels/cuda/gpu.h"

namespace braid::nccl {

/// A transport for tensors on `gpu`. It sets some of NCCL's environment variables, unless the user has.
std::unique_ptr<Transport> make_transport(cuda::Gpu& gpu, const World& world);

}  // namespace braid::nccl
