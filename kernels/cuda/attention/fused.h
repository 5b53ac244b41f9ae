#pragma once

#include <memory>
#include <optional>
#include <string>

#include <braid/kernels/operators.h>
#include "kernels/cuda/workspace.h"

namespace braid::cuda {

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
