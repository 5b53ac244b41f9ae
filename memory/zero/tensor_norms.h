#pragma once

#include <map>
#include <span>

#include <braid/core/arena.h>
#include <braid/core/placement.h>

namespace braid {

/// Two sums of squares for each tensor of a model, for an update rule that needs_norms().
class TensorNorms {
 public:
  TensorNorms(Arena& arena, std::span<const GlobalTensor> tensors)
      : squares_(arena.allocate(Category::buffers, DType::f64, std::ssize(tensors), 2)) {
    for (const GlobalTensor& tensor : tensors) rows_.emplace(tensor.name, std::ssize(rows_));
  }

  /// To clear, and to sum over the ranks.
  Tensor all() const { return squares_; }
  Tensor of(const GlobalTensor& tensor) const {
    return squares_.slice_rows(Range{0, 1}.shifted(rows_.at(tensor.name)));
  }

 private:
  Buffer squares_;
  std::map<std::string, int64_t> rows_;
};

}  // namespace braid
