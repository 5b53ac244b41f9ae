#include <braid/core/tensor.h>

#include <cstddef>

#include "core/check.h"

namespace braid {
namespace {

void require_within(Range range, int64_t size) {
  require(0 <= range.begin && range.begin <= range.end && range.end <= size, "slice [{}, {}) is outside [0, {})",
          range.begin, range.end, size);
}

void* address(const Tensor& tensor, int64_t element) {
  return static_cast<std::byte*>(tensor.data) + element * size_of(tensor.dtype);
}

}  // namespace

Tensor Tensor::slice_rows(Range range) const {
  require_within(range, rows);
  return {address(*this, range.begin * stride), dtype, range.size(), columns, stride};
}

Tensor Tensor::slice_columns(Range range) const {
  require_within(range, columns);
  return {address(*this, range.begin), dtype, rows, range.size(), stride};
}

Tensor Tensor::slice(Range range) const {
  require_within(range, count());
  return vector(address(reshape(1, count()), range.begin), dtype, range.size());
}

Tensor Tensor::reshape(int64_t new_rows, int64_t new_columns) const {
  require(contiguous() && new_rows * new_columns == count(), "a {} x {} tensor with stride {} is no {} x {} tensor",
          rows, columns, stride, new_rows, new_columns);
  return matrix(data, dtype, new_rows, new_columns);
}

}  // namespace braid
