#pragma once

#include <memory>
#include <optional>
#include <string>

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

/// A library's fused attention kernels, which serve only some shapes, and only the plain causal mask.
class FusedAttention {
 public:
  virtual ~FusedAttention() = default;

  virtual std::string description() const = 0;
  /// Why this case is not served, if it is not.
  virtual std::optional<std::string> obstacle(const AttentionShape& shape, DType dtype) = 0;

  /// These return false, having done nothing, for a case or for addresses that they do not serve.
  virtual bool forward(const AttentionTensors& tensors, const AttentionShape& shape) = 0;
  virtual bool backward(const Qkv& gradients, Tensor doutput, const AttentionTensors& tensors,
                        const AttentionShape& shape) = 0;
};

/// From cudnn.cpp, or null from without_cudnn.cpp: the build chooses.
std::unique_ptr<FusedAttention> make_fused_attention(const Queue& queue);

}  // namespace braid::cuda
