#if defined(BRAID_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_VECTOR_INL_H
#undef BRAID_CPU_VECTOR_INL_H
#else
#define BRAID_CPU_VECTOR_INL_H
#endif

#include <cstring>
#include <limits>

#include <hwy/highway.h>

#include <braid/kernels/operators.h>
#include "core/check.h"
#include "kernels/cpu/workers.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
using Vector = hn::Vec<Floats>;

inline constexpr int64_t lanes = hn::MaxLanes(Floats());
inline constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }

HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE Vector load(const BFloat16* from) {
  const auto halves = hn::LoadU(Halves(), reinterpret_cast<const uint16_t*>(from));
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), halves)));
}

HWY_INLINE void store(float* to, Vector value) { hn::StoreU(value, Floats(), to); }
/// Rounds as BFloat16 does. Highway's own demotion truncates.
HWY_INLINE void store(BFloat16* to, Vector value) {
  const auto bits = hn::BitCast(Words(), value);
  const auto rounded = bits + hn::Set(Words(), 0x7fff) + (hn::ShiftRight<16>(bits) & hn::Set(Words(), 1));
  const auto quiet = bits | hn::Set(Words(), 0x400000);
  const auto upper = hn::ShiftRight<16>(hn::IfThenElse(hn::RebindMask(Words(), hn::IsNaN(value)), quiet, rounded));
  hn::StoreU(hn::DemoteTo(Halves(), hn::BitCast(hn::RebindToSigned<Floats>(), upper)), Halves(),
             reinterpret_cast<uint16_t*>(to));
}

/// The elements of an array that one step of a loop handles: a whole vector, or fewer at the end. A short step goes
/// through a buffer, so it touches nothing beyond the array and does the same arithmetic as every other.
struct Step {
  int64_t index;
  int64_t count;

  template <class T>
  HWY_INLINE Vector read(const T* array) const {
    if (count == lanes) return load(array + index);
    T buffer[lanes] = {};
    std::memcpy(buffer, array + index, count * sizeof(T));
    return load(buffer);
  }

  template <class T>
  HWY_INLINE void write(T* array, Vector value, Write mode = Write::assign) const {
    if (mode == Write::add) value = read(array) + value;
    if (count == lanes) return store(array + index, value);
    T buffer[lanes];
    store(buffer, value);
    std::memcpy(array + index, buffer, count * sizeof(T));
  }

  /// `value`, with `filler` in the lanes beyond the array.
  HWY_INLINE Vector padded(Vector value, float filler) const {
    return count == lanes ? value : hn::IfThenElse(hn::FirstN(Floats(), count), value, all(filler));
  }
};

/// Takes `body` by value, so that the compiler knows that no store changes its captures.
template <class Body>
HWY_INLINE HWY_FLATTEN void for_steps(Range range, Body body) {
  int64_t index = range.begin;
  for (; index + lanes <= range.end; index += lanes) body(Step{index, lanes});
  if (index < range.end) body(Step{index, range.end - index});
}

/// The sum of `term` over [0, count). Only short runs are added in fp32, so the error does not grow with the count.
template <class Term>
HWY_INLINE double sum_of(int64_t count, Term term) {
  constexpr int64_t run = 64 * lanes;
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += run) {
    Vector sum = all(0);
    for_steps({begin, std::min(begin + run, count)}, [&](Step at) { sum = sum + at.padded(term(at), 0); });
    total += hn::GetLane(hn::SumOfLanes(Floats(), sum));
  }
  return total;
}

/// exp(x) for x below 88, and 0 where that is near denormal. Highway's Exp is slower and turns NaN into 0.
HWY_INLINE Vector exponential(Vector x) {
  // x = n ln 2 + r. Adding 1.5 * 2^23 + 127 rounds n and leaves it in the low bits, biased like an exponent.
  const Vector shifter = all(0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, all(1.44269504F), shifter);
  const Vector n = shifted - shifter;
  const Vector r = hn::MulAdd(n, all(2.12194440e-4F), hn::MulAdd(n, all(-0.693359375F), x));
  // A polynomial fit of exp(r) for |r| <= ln 2 / 2.
  Vector series = hn::MulAdd(all(0.00138144648F), r, all(0.00836878062F));
  series = hn::MulAdd(series, r, all(0.0416683943F));
  series = hn::MulAdd(series, r, all(0.166665201F));
  series = hn::MulAdd(series, r, all(0.499999934F));
  series = hn::MulAdd(series, r, all(1));
  series = hn::MulAdd(series, r, all(1));
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), shifted)));
  return hn::IfThenZeroElse(x < all(-87), series * power);
}

/// Calls `body` with a value of the C++ type that stores `dtype`.
template <class Body>
void with_type(DType dtype, const Body& body) {
  if (dtype == DType::f32) return body(float{});
  if (dtype == DType::bf16) return body(BFloat16{});
  fail<Bug>("an operator on fp32 or bf16 was given {}", name_of(dtype));
}

/// Shares the rows of `tensor` among the workers, and calls `body(T{}, row)` with its storage type.
template <class Body>
void for_rows(const Workers& workers, Tensor tensor, const Body& body) {
  with_type(tensor.dtype, [&](auto type) {
    workers.share(tensor.rows, tensor.columns, [&](Range rows, int) {
      for (int64_t row = rows.begin; row < rows.end; ++row) body(type, row);
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
