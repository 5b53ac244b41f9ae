#pragma once

#include "braid/core/arena.h"

namespace braid {

/// The cosines and sines of rotary position embeddings, which all blocks of a model share.
class RotaryTable {
 public:
  RotaryTable(int64_t positions, int64_t head_size, double theta)
      : positions_(positions), head_size_(head_size), theta_(theta) {}

  /// Uploads the table unless that was done before.
  void prepare(Device& device, Arena& arena);
  /// [positions, head_size] fp32, as Operators::rotate takes it.
  Tensor values() const { return values_; }

 private:
  int64_t positions_;
  int64_t head_size_;
  double theta_;
  Buffer values_;
};

}  // namespace braid
