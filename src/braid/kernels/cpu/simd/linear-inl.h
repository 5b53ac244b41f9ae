#if defined(BRAID_CPU_LINEAR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_LINEAR_INL_H
#undef BRAID_CPU_LINEAR_INL_H
#else
#define BRAID_CPU_LINEAR_INL_H
#endif

#include <utility>

#include "braid/kernels/cpu/sgemm.h"
#include "braid/kernels/cpu/simd/arrays-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// result = left right + bias + residual. Any matrix may be fp32 or bf16.
struct Product {
  Tensor result;
  Factor left;
  Factor right;
  Tensor bias;
  Tensor residual;
  Write write = Write::assign;  ///< Adding needs an fp32 result.
};

// A product is cut into tiles of at most these sizes, which bounds its scratch.
inline constexpr int64_t product_side = 1024;
inline constexpr int64_t product_depth = 512;

/// An fp32 matrix whose rows are an odd number of cache lines apart, so that a column spreads over all cache sets.
inline Tensor spread_matrix(float* data, int64_t rows, int64_t columns) {
  return {data, DType::f32, rows, columns, (ceil_div(columns, 16) | 1) * 16};
}

/// A matrix with `vector` in every row.
inline Tensor repeated(Tensor vector, int64_t rows) { return {vector.data, vector.dtype, rows, vector.columns, 0}; }

/// A tile as sgemm should read it: in place, or copied to `buffer`. Besides bf16, that is a tile which sgemm walks down
/// with a stride that maps to few cache sets. oneDNN does not always pack those, and then runs at half its speed.
inline Factor staged(const Workers& workers, const Factor& tile, bool walked_down, float* buffer) {
  const Tensor& stored = tile.stored;
  if (stored.dtype == DType::f32 && !(walked_down && stored.stride % 256 == 0)) return tile;
  const Tensor copy = spread_matrix(buffer, stored.rows, stored.columns);
  convert_rows(workers, copy, stored, Write::assign);
  return {copy, tile.transposed};
}

/// Calls `body` for runs of nearly equal size, at most `limit`, that cover [0, count).
template <class Body>
void for_tiles(int64_t count, int64_t limit, const Body& body) {
  if (count == 0) return;
  const int64_t size = round_up(ceil_div(count, ceil_div(count, limit)), 16);
  for (int64_t begin = 0; begin < count; begin += size) body(Range{begin, std::min(begin + size, count)});
}

inline void multiply(Workers& workers, const Product& product) {
  const Tensor& result = product.result;
  const int64_t height = std::min(result.rows, product_side);
  const int64_t width = std::min(result.columns, product_side);
  const int64_t depth = std::min(product.left.columns(), product_depth);
  const auto room = [](int64_t rows, int64_t columns) { return round_up((rows + 32) * (columns + 32), 16); };
  const bool rounded = result.dtype != DType::f32;
  float* left_buffer = workers.scratch(room(height, depth) + room(depth, width) + (rounded ? room(height, width) : 0));
  float* right_buffer = left_buffer + room(height, depth);
  float* sum_buffer = right_buffer + room(depth, width);

  for_tiles(result.rows, product_side, [&](Range rows) {
    for_tiles(result.columns, product_side, [&](Range columns) {
      const Tensor target = result.slice_rows(rows).slice_columns(columns);
      const Tensor sum = rounded ? spread_matrix(sum_buffer, rows.size(), columns.size()) : target;
      Write write = product.write;
      const auto include = [&](Tensor term) { convert_rows(workers, sum, term, std::exchange(write, Write::add)); };
      if (!product.residual.empty()) include(product.residual.slice_rows(rows).slice_columns(columns));
      if (!product.bias.empty()) include(repeated(product.bias.slice(columns), rows.size()));
      for_tiles(product.left.columns(), product_depth, [&](Range inner) {
        sgemm(sum, staged(workers, product.left.slice(rows, inner), product.left.transposed, left_buffer),
              staged(workers, product.right.slice(inner, columns), !product.right.transposed, right_buffer),
              std::exchange(write, Write::add));
      });
      if (write == Write::assign) {  // an empty sum
        for (int64_t row = 0; row < sum.rows; ++row) std::fill_n(sum.row<float>(row), sum.columns, 0.0F);
      }
      if (rounded) convert_rows(workers, target, sum, Write::assign);
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
