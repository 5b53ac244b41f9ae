#include "kernels/check/operands.h"

#include <array>

#include "kernels/fixed_point.h"

namespace braid::doctor {

Values Operands::normal(float deviation, DType dtype) {
  // The sequence yields four values at a time.
  return [=, sequence = next_sequence(), first = int64_t{-1}, group = std::array<float, 4>{}](int64_t index) mutable {
    if (first != index / 4 * 4) {
      first = index / 4 * 4;
      sequence.normal(first, group);
    }
    const float value = deviation * group[index - first];
    return dtype == DType::bf16 ? static_cast<float>(BFloat16(value)) : value;
  };
}

Tensor Operands::random(int64_t rows, int64_t columns, float deviation) {
  return given(storage_, rows, columns, normal(deviation, dtype_));
}

Tensor Operands::random_fp32(int64_t rows, int64_t columns) {
  return given(DType::f32, rows, columns, normal(1, DType::f32));
}

Tensor Operands::positive(int64_t count) {
  const RandomSequence sequence = next_sequence();
  return given(DType::f32, 1, count, [&](int64_t index) { return 1 + sequence.words(index)[0] * 0x1p-32; });
}

Tensor Operands::ids(int64_t count, Range range) {
  const RandomSequence sequence = next_sequence();
  return given(DType::i32, 1, count,
               [&](int64_t index) { return range.begin + sequence.words(index)[0] % range.size(); });
}

Tensor Operands::fixed(int64_t count) {
  // No power of two, so that the low bits are used too.
  return given(DType::i64, 1, count,
               [values = normal(1, DType::f32)](int64_t index) { return values(index) * fixed_scale / 3; });
}

Tensor Operands::blank(DType dtype, int64_t rows, int64_t columns) {
  return given(dtype, rows, columns, [](int64_t) { return std::numeric_limits<double>::quiet_NaN(); });
}

Tensor Operands::output(int64_t rows, int64_t columns, Write write) {
  return result(write == Write::add ? random(rows, columns) : blank(rows, columns));
}

Tensor Operands::output_fp32(int64_t rows, int64_t columns, Write write) {
  return result(write == Write::add ? random_fp32(rows, columns) : blank(DType::f32, rows, columns));
}

}  // namespace braid::doctor
