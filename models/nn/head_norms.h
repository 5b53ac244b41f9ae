#pragma once

#include <span>

#include <braid/parallel/tensor/norm.h>

namespace braid {

/// Qwen3's RMS norms over each head of the queries and of the keys. Their gains are TensorSplit::headwise().
/// Both passes work in place on a fused projection, or its gradient, that holds `runs` side by side.
struct HeadNorms {
  Norm queries;
  Norm keys;

  void list_parameters(std::vector<Parameter*>& list);
  void forward(const Pass& pass, Tensor qkv, std::span<const AttentionShape> runs, Saved& saved) const;
  void backward(const Pass& pass, Tensor dqkv, std::span<const AttentionShape> runs, Saved& saved);
};

}  // namespace braid
