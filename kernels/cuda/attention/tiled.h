#pragma once

#include <braid/kernels/operators.h>
#include "kernels/cuda/blas.h"
#include "kernels/cuda/workspace.h"

namespace braid::cuda {

// Attention on cuBLASLt, for any type and shape, and with the same bits in every run. A fixed number of tokens at a
// time meets the keys up to the last of them, so memory is linear in the sequence and masked keys are mostly skipped.

void tiled_attention(const Queue& queue, Blas& blas, const AttentionTensors& tensors, const AttentionShape& shape,
                     const AttentionMask& mask);
void tiled_attention_gradient(const Queue& queue, Blas& blas, const Qkv& gradients, Tensor doutput,
                              const AttentionTensors& tensors, const AttentionShape& shape, const AttentionMask& mask);

}  // namespace braid::cuda
