#pragma once

#include <vector>

#include <braid/core/placement.h>
#include <braid/kernels/operators.h>

namespace braid {

/// A matrix or vector that a layer trains: pieces of global tensors, stacked by rows, so that a fused projection is
/// one product. It has no storage of its own. Its Unit binds weights and a gradient to it while the layer runs.
class Parameter {
 public:
  struct Gradient {
    Tensor tensor;  ///< fp32, in the shape of the value
    Write write;
  };

  explicit Parameter(std::vector<Piece> pieces);
  explicit Parameter(Piece piece) : Parameter(std::vector{std::move(piece)}) {}

  const std::vector<Piece>& pieces() const { return pieces_; }
  bool vector() const { return pieces_.front().tensor.vector; }
  /// The local shape, in which a vector is one row.
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t count() const { return rows_ * columns_; }
  /// The size of all ranks' parts together.
  int64_t global_count() const;

  /// In the compute type. Valid only while its layer runs: between steps ZeRO leaves it absent or out of date.
  Tensor value() const;
  /// For one contribution. The first to a fresh buffer assigns, which saves clearing it, and later ones add.
  Gradient gradient();
  /// For operators that can only add.
  Tensor cleared_gradient(Operators& operators);

 private:
  friend class Unit;
  friend class UnitGradient;

  /// Both take a flat tensor, or none to unbind it. `write` is for the first contribution.
  void bind_value(Tensor flat) { value_ = shaped(flat); }
  void bind_gradient(Tensor flat, Write write) { gradient_ = {shaped(flat), write}; }
  Tensor shaped(Tensor flat) const { return flat.empty() ? Tensor{} : flat.reshape(rows_, columns_); }

  std::vector<Piece> pieces_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  Tensor value_;
  Gradient gradient_{};
};

}  // namespace braid
