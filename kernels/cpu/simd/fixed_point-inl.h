#if defined(BRAID_CPU_FIXED_POINT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_FIXED_POINT_INL_H
#undef BRAID_CPU_FIXED_POINT_INL_H
#else
#define BRAID_CPU_FIXED_POINT_INL_H
#endif

#include <atomic>

#include "kernels/cpu/simd/vector-inl.h"
#include "kernels/fixed_point.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

using Doubles = hn::ScalableTag<double>;
using Integers = hn::RebindToUnsigned<Doubles>;  // unsigned, so that sums wrap

inline constexpr int64_t wide_lanes = hn::MaxLanes(Doubles());

/// The nearest fixed-point numbers, which AVX2 has no conversion to. Adding 1.5 * 2^52 units to a double rounds it to
/// whole units, and leaves their number in the low bits. That is done for the upper 32 bits, and then for the rest.
HWY_INLINE hn::Vec<Integers> nearest_fixed(hn::Vec<Doubles> values) {
  const auto fine = hn::Set(Doubles(), 0x1.8p52 / fixed_scale);
  const auto coarse = hn::Set(Doubles(), 0x1.8p84 / fixed_scale);
  const auto upper = values + coarse;
  const auto lower = (values - (upper - coarse)) + fine;
  return hn::ShiftLeft<32>(hn::BitCast(Integers(), upper)) + hn::BitCast(Integers(), lower) -
         hn::BitCast(Integers(), fine);
}

/// Assigns or adds `term(pointer)` for each vector of `from`. A short last one goes through buffers, padded with zeros.
template <class From, class Term>
HWY_INLINE HWY_FLATTEN void write_fixed(uint64_t* to, const From* from, Range run, Write write, const Term& term) {
  const auto step = [&](uint64_t* target, const From* source) {
    const auto value = term(source);
    hn::StoreU(write == Write::add ? value + hn::LoadU(Integers(), target) : value, Integers(), target);
  };
  int64_t index = run.begin;
  for (; index + wide_lanes <= run.end; index += wide_lanes) step(to + index, from + index);
  if (index == run.end) return;
  uint64_t target[wide_lanes] = {};
  From source[wide_lanes] = {};
  std::copy(to + index, to + run.end, target);
  std::copy(from + index, from + run.end, source);
  step(target, source);
  std::copy_n(target, run.end - index, to + index);
}

/// Returns whether all values were within the limit.
inline bool round_run(uint64_t* to, const float* from, Range run, Write write, float limit) {
  const auto largest = hn::Set(Doubles(), limit);
  auto all_sound = hn::FirstN(Doubles(), wide_lanes);
  write_fixed(to, from, run, write, [&](const float* source) {
    const auto values = hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), source));
    const auto sound = hn::Abs(values) <= largest;
    all_sound = hn::And(all_sound, sound);
    return nearest_fixed(hn::IfThenElseZero(sound, values));
  });
  return hn::AllTrue(Doubles(), all_sound);
}

inline void to_fixed(const Workers& workers, Tensor to, Tensor from, Write write, float limit, Tensor faults) {
  std::atomic<bool> faulty = false;
  workers.share(to.count(), 1, [&](Range run, int) {
    if (!round_run(to.row<uint64_t>(), from.row<float>(), run, write, limit)) faulty = true;
  });
  if (faulty) *faults.row<int64_t>() = 1;
}

inline void add_fixed(const Workers& workers, Tensor to, Tensor from, Write write) {
  workers.share(to.count(), 1, [&](Range run, int) {
    write_fixed(to.row<uint64_t>(), from.row<uint64_t>(), run, write,
                [](const uint64_t* source) { return hn::LoadU(Integers(), source); });
  });
}

inline void from_fixed(const Workers& workers, Tensor to, Tensor from) {
  workers.share(to.count(), 1, [values = to.row<float>(), fixed = from.row<int64_t>()](Range run, int) {
    for (int64_t index = run.begin; index < run.end; ++index) values[index] = fixed_to_float(fixed[index]);
  });
}

inline void add_fixed_squares(Workers& workers, Tensor total, Tensor values) {
  auto* partials = workers.scratch<ExactSum>(workers.threads());
  std::fill_n(partials, workers.threads(), ExactSum{});
  workers.share(values.count(), 1, [partials, fixed = values.row<int64_t>()](Range run, int worker) {
    SquareSum squares;
    for (int64_t index = run.begin; index < run.end; ++index) squares.add(fixed[index]);
    partials[worker] = squares.digits();
  });
  ExactSum& sum = *total.row<ExactSum>();
  for (int worker = 0; worker < workers.threads(); ++worker) sum += partials[worker];
  sum = sum.carried();
}

inline void round_squares(const Workers& /*workers*/, Tensor squared_norm, Tensor total, Tensor faults) {
  *squared_norm.row<double>() = unscaled_squares(*total.row<ExactSum>(), *faults.row<int64_t>());
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
