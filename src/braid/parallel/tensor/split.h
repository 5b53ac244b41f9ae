#pragma once

#include "braid/core/placement.h"

namespace braid {

/// One rank's place in the tensor group, which decides its pieces of the global tensors.
struct TensorSplit {
  int rank = 0;
  int size = 1;

  /// This rank's share of `count` heads, channels or ids.
  Range share(int64_t count) const { return split(count, size, rank); }

  Piece replicated(const GlobalTensor& tensor) const { return {tensor, whole(tensor), rank == 0}; }
  static Piece rows(const GlobalTensor& tensor, Range range) { return {tensor, {range, {0, tensor.columns}}}; }
  static Piece columns(const GlobalTensor& tensor, Range range) { return {tensor, {{0, tensor.rows}, range}}; }
};

}  // namespace braid
