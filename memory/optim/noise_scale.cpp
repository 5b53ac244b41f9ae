#include "memory/optim/noise_scale.h"

#include <cmath>

namespace braid {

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
