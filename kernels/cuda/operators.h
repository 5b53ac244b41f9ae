#pragma once

#include <memory>

#include <braid/kernels/operators.h>
#include "kernels/cuda/runtime.h"

namespace braid::cuda {

/// The operators of the current device, on `stream`.
std::unique_ptr<Operators> make_operators(cudaStream_t stream, bool deterministic);

}  // namespace braid::cuda
