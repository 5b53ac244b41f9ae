#include "memory/optim/batch_size.h"

#include <algorithm>
#include <cmath>

namespace braid {

int64_t BatchSchedule::at(int64_t step) const {
  if (step > ramp_steps) return full;
  return start * (1 + (step - 1) * (ceil_div(full, start) - 1) / ramp_steps);
}

std::vector<int64_t> BatchSchedule::changes() const {
  const int64_t rises = ceil_div(full, start) - 1;
  std::vector<int64_t> steps{1};
  for (int64_t i = 1; i <= std::min(rises, ramp_steps); ++i) {
    steps.push_back(1 + (rises < ramp_steps ? ceil_div(i * ramp_steps, rises) : i));
  }
  return steps;
}

double BatchSchedule::steps_for(double samples) const {
  const std::vector<int64_t> firsts = changes();
  for (size_t i = 0;; ++i) {
    const auto size = static_cast<double>(at(firsts[i]));
    const double taken = i + 1 < firsts.size() ? size * static_cast<double>(firsts[i + 1] - firsts[i]) : samples;
    if (taken >= samples) return static_cast<double>(firsts[i] - 1) + samples / size;
    samples -= taken;
  }
}

void NoiseScale::add(Reading part, Reading whole) {
  constexpr double weight = 0.05;
  if (!(0 < part.samples && part.samples < whole.samples) || !std::isfinite(part.squared_norm + whole.squared_norm))
    return;
  const double trace = (part.squared_norm - whole.squared_norm) / (1 / part.samples - 1 / whole.samples);
  noise = std::lerp(noise, trace, weight);
  signal = std::lerp(signal, whole.squared_norm - trace / whole.samples, weight);
}

std::optional<double> NoiseScale::estimate() const {
  return signal > 0 && noise >= 0 ? std::optional(noise / signal) : std::nullopt;
}

}  // namespace braid
