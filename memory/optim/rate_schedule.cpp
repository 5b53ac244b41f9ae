#include <braid/optim/rate_schedule.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace braid {

double RateSchedule::at(int64_t step) const {
  const auto ratio = [](int64_t part, int64_t all) { return static_cast<double>(part) / static_cast<double>(all); };
  if (step <= warmup_steps) return peak * ratio(step, warmup_steps);
  if (decay == DecayKind::constant) return peak;

  const int64_t last_at_top = std::max({warmup_steps, start.step, decay == DecayKind::wsd ? steps - decay_steps : 0});
  const double top = std::max(minimum, start.share * peak);
  if (step <= last_at_top) return top;
  if (step >= steps) return minimum;

  const double progress = ratio(step - last_at_top, steps - last_at_top);
  const double left = decay == DecayKind::cosine ? (1 + std::cos(std::numbers::pi * progress)) / 2 : 1 - progress;
  return minimum + left * (top - minimum);
}

}  // namespace braid
