#if defined(BRAID_CPU_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_TRANSPOSE_INL_H
#undef BRAID_CPU_TRANSPOSE_INL_H
#else
#define BRAID_CPU_TRANSPOSE_INL_H
#endif

#include <array>

#include "kernels/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR
HWY_INLINE void transpose_square(Tile to, Tile from) { *to.data = *from.data; }
#else
/// Stores each run of four lanes in a row of its own, four rows below the last.
template <class Tag>
HWY_INLINE void store_fours(Tile to, Tag tag, hn::Vec<Tag> value) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    hn::StoreU(value, tag, to.data);
  } else {
    const hn::Half<Tag> half;
    store_fours(to, half, hn::LowerHalf(half, value));
    store_fours(to.from(hn::MaxLanes(half)), half, hn::UpperHalf(half, value));
  }
}

/// Of `lanes` rows and columns. Shuffles are cheap only among four lanes, so the stores do the rest.
HWY_INLINE void transpose_square(Tile to, Tile from) {
  const auto zip = [](Vector a, Vector b) HWY_ATTR {
    return std::array{hn::InterleaveLower(Floats(), a, b), hn::InterleaveUpper(Floats(), a, b)};
  };
#pragma GCC unroll 4
  for (int64_t row = 0; row < lanes; row += 4) {
    const auto even = zip(load(from.row(row)), load(from.row(row + 2)));
    const auto odd = zip(load(from.row(row + 1)), load(from.row(row + 3)));
#pragma GCC unroll 2
    for (int64_t half = 0; half < 2; ++half) {
      const auto columns = zip(even[half], odd[half]);
      store_fours(to.from(2 * half, row), Floats(), columns[0]);
      store_fours(to.from(2 * half + 1, row), Floats(), columns[1]);
    }
  }
}
#endif

/// to = fromᵀ, for `from` of so many rows. It first gets rows of zeros up to a whole number of strips, and `to` needs a
/// row for each of its columns, the padding included.
inline void transpose(Tile to, Tile from, int64_t rows) {
  std::fill(from.row(rows), from.row(round_up(rows, strip)), 0.0F);
  for (int64_t row = 0; row < round_up(rows, strip); row += lanes) {
    for (int64_t column = 0; column < from.stride; column += lanes) {
      transpose_square(to.from(column, row), from.from(row, column));
    }
  }
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
