#pragma once

#include <braid/core/dtype.h>
#include <braid/core/range.h>

namespace braid {

/// A view of a row-major matrix in a device's memory. It owns nothing, and only that device may dereference it.
/// A vector is one row, activations have a row for each token, and a default view stands for "absent".
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;  ///< Elements from one row to the next.

  static Tensor matrix(void* data, DType dtype, int64_t rows, int64_t columns) {
    return {data, dtype, rows, columns, columns};
  }
  static Tensor vector(void* data, DType dtype, int64_t count) { return matrix(data, dtype, 1, count); }

  int64_t count() const { return rows * columns; }
  int64_t bytes() const { return count() * size_of(dtype); }
  bool empty() const { return count() == 0; }
  bool contiguous() const { return rows <= 1 || stride == columns; }

  template <class T>
  T* row(int64_t index = 0) const {
    return static_cast<T*>(data) + index * stride;
  }

  Tensor slice_rows(Range range) const;
  Tensor slice_columns(Range range) const;
  /// A run of a contiguous tensor's elements, as a vector.
  Tensor slice(Range range) const;
  /// The elements of a contiguous tensor in another shape.
  Tensor reshape(int64_t new_rows, int64_t new_columns) const;
};

}  // namespace braid
