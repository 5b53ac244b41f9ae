#pragma once

#include <map>
#include <optional>

#include <braid/kernels/operators.h>
#include "kernels/cuda/attention/fused_graph.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/workspace.h"

namespace braid::cuda {

// Attention on cuBLASLt, for any type and shape, and with the same bits in every run. A fixed number of tokens at a
// time meets the keys that any of them sees, so memory is linear in the sequence and masked keys are mostly skipped.

void tiled_attention(const Queue& queue, Blas& blas, const AttentionTensors& tensors, const AttentionShape& shape,
                     const AttentionMask& mask);
void tiled_attention_gradient(const Queue& queue, Blas& blas, const Qkv& gradients, Tensor doutput,
                              const AttentionTensors& tensors, const AttentionShape& shape, const AttentionMask& mask);

/// cuDNN's fused kernels, which serve only some cases. Packed documents become a ragged batch, a window the diagonal's
/// left bound, and an offset a diagonal that ends at the bottom right.
class FusedAttention {
 public:
  FusedAttention(const Queue& queue, std::unique_ptr<FusedLibrary> library)
      : queue_(queue), library_(std::move(library)) {}

  std::string description() const;
  /// Why such calls are not served, if they are not.
  std::optional<std::string> obstacle(const AttentionUse& use, DType dtype);

  /// These return false, having done nothing, for a case or for addresses that they do not serve.
  bool forward(const AttentionTensors& tensors, const AttentionShape& shape, const AttentionMask& mask);
  bool backward(const Qkv& gradients, Tensor given, const AttentionTensors& tensors, const AttentionShape& shape,
                const AttentionMask& mask);

 private:
  struct Graphs {
    std::unique_ptr<FusedGraph> forward;
    std::unique_ptr<FusedGraph> backward;
    std::optional<std::string> obstacle;
  };
  struct Call;

  std::optional<Call> prepare(const AttentionTensors& tensors, const AttentionShape& shape, const AttentionMask& mask);
  const Graphs& graphs(const GraphLayout& layout);

  Queue queue_;
  std::unique_ptr<FusedLibrary> library_;
  std::map<GraphLayout, Graphs> graphs_;
};

}  // namespace braid::cuda
