#if defined(BRAID_CPU_LAMB_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_LAMB_INL_H
#undef BRAID_CPU_LAMB_INL_H
#else
#define BRAID_CPU_LAMB_INL_H
#endif

#include <array>

#include "kernels/cpu/simd/arrays-inl.h"
#include "kernels/cpu/simd/update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// Makes r from a direction of Moments. Both calls compute it to the same bits, so it is never stored.
struct LambDirection {
  float correction;
  float decay;

  LambDirection(const Update& update, const AdamW& rule)
      : correction(static_cast<float>(1 / first_bias(rule))), decay(update.weight_decay) {}

  HWY_INLINE Vector operator()(Vector adam, Vector weight) const {
    return hn::MulAdd(adam, all(correction), weight * all(decay));
  }
};

/// Sums blocks of a fixed size and then adds those in order, so the thread count changes no bit.
inline void lamb_moments(Workers& workers, Tensor squares, const Update& update, const AdamW& rule) {
  const std::optional<float> clip = clip_of(update);
  if (!clip) return;
  const Moments moments(rule);
  const LambDirection direction(update, rule);
  const float* weights = update.weights.row<float>();
  const float* gradient = update.gradient.row<float>();

  constexpr int64_t block_size = 1024;
  const int64_t blocks = ceil_div(update.weights.count(), block_size);
  auto* sums = workers.scratch<std::array<double, 2>>(blocks);
  workers.share(blocks, block_size, [&, factor = *clip](Range mine, int) {
    float directions[block_size];
    for (int64_t block = mine.begin; block < mine.end; ++block) {
      const Range run = Range{block, block + 1}.scaled(block_size).intersect({0, update.weights.count()});
      for_steps(run, [=, &directions](Step at) {
        const Vector adam = moments.advance(at, at.read(gradient) * all(factor));
        store(directions + (at.index - run.begin), direction(adam, at.read(weights)));
      });
      if (squares.empty()) continue;
      sums[block] = {sum_in_double<true>(weights, run), sum_in_double<true>(directions, {0, run.size()})};
    }
  });
  for (int64_t which = 0; which < squares.count(); ++which) {
    for (int64_t block = 0; block < blocks; ++block) squares.row<double>()[which] += sums[block][which];
  }
}

inline void lamb(const Workers& workers, const Update& update, const AdamW& rule, Tensor squares) {
  if (!clip_of(update)) return;
  const double* sums = squares.row<double>();
  const double trust = sums[0] == 0 || sums[1] == 0 ? 1 : std::sqrt(sums[0] / sums[1]);
  const auto step_size = static_cast<float>(update.rate * trust);
  const Moments moments(rule);
  const LambDirection direction(update, rule);
  move_weights(workers, update, [=](Step at, Vector weight) {
    return hn::NegMulAdd(direction(moments.direction(at), weight), all(step_size), weight);
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
