#pragma once

#include <memory>

#include "braid/kernels/cuda/runtime.h"
#include "braid/kernels/operators.h"

namespace braid::cuda {

/// The operators of the current device, on `stream`.
std::unique_ptr<Operators> make_operators(cudaStream_t stream, bool deterministic);

}  // namespace braid::cuda
