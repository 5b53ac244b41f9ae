#include "braid/optim/rate_schedule.h"

#include <cmath>
#include <numbers>

namespace braid {

double RateSchedule::at(int64_t step) const {
  const auto ratio = [](int64_t part, int64_t all) { return static_cast<double>(part) / static_cast<double>(all); };
  if (step <= warmup_steps) return peak * ratio(step, warmup_steps);

  const int64_t last_at_peak = decay == DecayKind::wsd ? std::max(warmup_steps, steps - decay_steps) : warmup_steps;
  if (decay == DecayKind::constant || step <= last_at_peak) return peak;
  if (step >= steps) return minimum;

  const double progress = ratio(step - last_at_peak, steps - last_at_peak);
  const double left = decay == DecayKind::cosine ? (1 + std::cos(std::numbers::pi * progress)) / 2 : 1 - progress;
  return minimum + left * (peak - minimum);
}

}  // namespace braid
