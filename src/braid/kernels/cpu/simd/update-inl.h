#if defined(BRAID_CPU_UPDATE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_UPDATE_INL_H
#undef BRAID_CPU_UPDATE_INL_H
#else
#define BRAID_CPU_UPDATE_INL_H
#endif

#include <cmath>

#include "braid/kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// What all rules share: skipping, clipping and the rounded copy. `rule(step, weight, gradient)` gives the new weight.
template <class Rule>
void apply(const Workers& workers, const Update& update, const Rule& rule) {
  const double norm = std::sqrt(*update.squared_norm.row<double>());
  if (!std::isfinite(norm)) return;
  const float clip = update.clip_norm > 0 ? std::min(1.0, update.clip_norm / (norm + 1e-6)) : 1;
  float* weights = update.weights.row<float>();
  const float* gradient = update.gradient.row<float>();
  BFloat16* rounded = update.rounded.empty() ? nullptr : update.rounded.row<BFloat16>();
  workers.share(update.weights.count(), 1, [&](Range run, int) {
    for_steps(run, [=](Step at) {
      const Vector weight = rule(at, at.read(weights), at.read(gradient) * all(clip));
      at.write(weights, weight);
      if (rounded) at.write(rounded, weight);
    });
  });
}

inline void adamw(const Workers& workers, const Update& update, const AdamW& rule) {
  // Differences from one are taken in double, where they keep their digits.
  const float first_share = 1 - rule.beta1;
  const float second_share = 1 - rule.beta2;
  const float beta2 = rule.beta2;
  const float step_size = update.rate / (1 - std::pow(rule.beta1, rule.step));
  const float correction = 1 / std::sqrt(1 - std::pow(rule.beta2, rule.step));
  const float decay = update.rate * update.weight_decay;
  const float epsilon = rule.epsilon;
  float* first_moment = rule.first_moment.row<float>();
  float* second_moment = rule.second_moment.row<float>();
  apply(workers, update, [=](Step at, Vector weight, Vector gradient) {
    const Vector previous = at.read(first_moment);
    const Vector first = hn::MulAdd(gradient - previous, all(first_share), previous);
    const Vector second = hn::MulAdd(gradient * all(second_share), gradient, at.read(second_moment) * all(beta2));
    at.write(first_moment, first);
    at.write(second_moment, second);
    const Vector direction = first / hn::MulAdd(hn::Sqrt(second), all(correction), all(epsilon));
    return weight - hn::MulAdd(direction, all(step_size), weight * all(decay));
  });
}

inline void sgd(const Workers& workers, const Update& update, Tensor velocity, float momentum) {
  float* velocities = velocity.empty() ? nullptr : velocity.row<float>();
  apply(workers, update, [=, rate = update.rate, decay = update.weight_decay](Step at, Vector weight, Vector gradient) {
    Vector direction = hn::MulAdd(weight, all(decay), gradient);
    if (velocities) {
      direction = hn::MulAdd(at.read(velocities), all(momentum), direction);
      at.write(velocities, direction);
    }
    return hn::NegMulAdd(direction, all(rate), weight);
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
