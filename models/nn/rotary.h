#pragma once

#include <braid/config/model_shape.h>
#include <braid/core/arena.h>

namespace braid {

/// The cosines and sines of rotary position embeddings, which all blocks of a model share.
class RotaryTable {
 public:
  RotaryTable(int64_t positions, ModelShape shape) : positions_(positions), shape_(std::move(shape)) {}

  /// Uploads the table unless that was done before.
  void prepare(Device& device, Arena& arena);
  /// [positions, head_size] fp32, as Operators::rotate takes it.
  Tensor values() const { return values_; }

 private:
  int64_t positions_;
  ModelShape shape_;
  Buffer values_;
};

}  // namespace braid
