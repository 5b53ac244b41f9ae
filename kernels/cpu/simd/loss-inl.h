#if defined(BRAID_CPU_LOSS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_LOSS_INL_H
#undef BRAID_CPU_LOSS_INL_H
#else
#define BRAID_CPU_LOSS_INL_H
#endif

#include <cmath>
#include <type_traits>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// A row of the statistics that ranks exchange.
struct SoftmaxPart {
  float maximum;
  float sum;
  float target;
};

/// The statistics of one token over this rank's columns. If it `keeps` them, the sum's terms replace the logits.
template <bool keeps, class T>
SoftmaxPart own_part(const Logits& logits, int64_t token) {
  const Range ids{0, logits.values.columns};
  T* row = logits.values.row<T>(token);
  const int64_t column = logits.targets.row<int32_t>()[token] - logits.first_id;
  const float target = ids.contains(column) ? static_cast<float>(row[column]) : 0;
  Vector largest = all(-infinity);
  for_steps(ids, [&](Step at) { largest = hn::Max(largest, at.padded(at.read(row), -infinity)); });
  const float maximum = hn::GetLane(hn::MaxOfLanes(Floats(), largest));
  // The maximum may drop a NaN, but the sum keeps it.
  const Vector shift = all(maximum == -infinity ? 0 : maximum);
  const float sum = sum_of(ids.size(), [=](Step at) {
    const Vector term = exponential(at.read(row) - shift);
    if constexpr (keeps) at.write(row, term);
    return term;
  });
  return {maximum, sum, target};
}

inline void softmax_statistics(const Workers& workers, Tensor statistics, const Logits& logits) {
  for_rows(workers, logits.values, [&]<class T>(T, int64_t token) {
    statistics.row<SoftmaxPart>()[token] = own_part<false, T>(logits, token);
  });
}

/// The statistics of one token over the whole vocabulary.
inline SoftmaxPart combine(Tensor statistics, int64_t tokens, int64_t token) {
  const SoftmaxPart* parts = statistics.row<SoftmaxPart>();
  float maximum = -infinity;
  for (int64_t row = token; row < statistics.rows; row += tokens) maximum = std::max(maximum, parts[row].maximum);
  double sum = 0;
  float target = 0;
  for (int64_t row = token; row < statistics.rows; row += tokens) {
    sum += parts[row].sum * std::exp(double{parts[row].maximum} - maximum);
    target += parts[row].target;
  }
  return {maximum, static_cast<float>(sum), target};
}

inline void cross_entropy(const Workers& workers, Tensor losses, const Logits& logits, Tensor statistics, float scale) {
  const Range ids{0, logits.values.columns};
  for_rows(workers, logits.values, [&]<class T>(T, int64_t token) {
    T* row = logits.values.row<T>(token);
    const int64_t id = logits.targets.row<int32_t>()[token];
    if (id < 0) {
      losses.row<float>()[token] = 0;
      std::fill_n(row, ids.size(), T{});
      return;
    }
    constexpr bool keeps = std::is_same_v<T, float>;  // bf16 would round the gradient twice
    const bool alone = statistics.empty();
    const SoftmaxPart whole =
        alone ? own_part<keeps, T>(logits, token) : combine(statistics, logits.values.rows, token);
    const double loss = std::log(double{whole.sum}) + (double{whole.maximum} - whole.target);
    const float weight = logits.weights.empty() ? 1 : logits.weights.row<float>()[token];
    losses.row<float>()[token] = static_cast<float>(weight * loss);
    const Vector factor = all(scale * weight / whole.sum);
    if (alone && keeps) {
      for_steps(ids, [=](Step at) { at.write(row, at.read(row) * factor); });
    } else {
      for_steps(ids, [=](Step at) { at.write(row, exponential(at.read(row) - all(whole.maximum)) * factor); });
    }
    // The target's probability less one, which is rounded only once.
    const int64_t target = id - logits.first_id;
    if (ids.contains(target)) row[target] = T(static_cast<float>(scale * weight * std::expm1(-loss)));
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
