#pragma once

#include <functional>
#include <vector>

#include "braid/comm/channel.h"
#include "braid/core/arena.h"
#include "braid/kernels/operators.h"
#include "braid/parallel/recompute.h"

namespace braid {

/// Token ids on the device: [sequences length] int32 each.
struct MicroBatch {
  int64_t sequences = 0;
  int64_t length = 0;
  Tensor inputs;
  Tensor targets;  ///< Negative where masked.
  Tensor positions;

  int64_t tokens() const { return sequences * length; }
};

/// Computes a weight gradient, and keeps alive the buffers that it reads.
using WeightGradient = std::function<void(Operators&)>;

/// What a layer works with during one micro-batch's forward or backward pass.
struct Pass {
  Device& device;
  Arena& arena;
  Channel& tensor_group;
  DType dtype;  ///< Of activations and weights.
  MicroBatch batch;
  Recompute recompute = Recompute::none;
  std::vector<WeightGradient>* deferred = nullptr;  ///< Set by a caller that runs weight gradients later.

  Operators& operators() const { return device.operators(); }

  /// An activation: a row for each token.
  Buffer allocate(int64_t width) const { return allocate(dtype, batch.tokens(), width); }
  Buffer allocate(DType type, int64_t rows, int64_t columns) const {
    return arena.allocate(Category::activations, type, rows, columns);
  }

  /// What to save of a buffer that is cheap to compute again: nothing under selective recomputation.
  Buffer unless_recomputed(const Buffer& buffer) const { return recompute == Recompute::selective ? Buffer{} : buffer; }

  /// Runs the work now or defers it, so the layer must not change what it reads afterward.
  void weight_gradient(WeightGradient work) const {
    if (deferred) {
      deferred->push_back(std::move(work));
    } else {
      work(operators());
    }
  }
};

/// What a forward pass keeps for its backward pass, which takes it back in reverse order.
class Saved {
 public:
  void push(Buffer buffer) { buffers_.push_back(std::move(buffer)); }
  Buffer pop() {
    Buffer last = std::move(buffers_.at(buffers_.size() - 1));
    buffers_.pop_back();
    return last;
  }

 private:
  std::vector<Buffer> buffers_;
};

}  // namespace braid
