#pragma once

#include <optional>
#include <vector>

#include <braid/core/range.h>

namespace braid {

/// A global batch that grows in multiples of `start`, each for as many steps, and is `full` after `ramp_steps`.
struct BatchSchedule {
  int64_t full = 0;
  int64_t start = full;
  int64_t ramp_steps = 1;

  /// Steps count from 1.
  int64_t at(int64_t step) const;
  /// The first step of each size.
  std::vector<int64_t> changes() const;
  /// How many steps take this many samples, with a fraction for the last.
  double steps_for(double samples) const;
};

/// Estimates the simple gradient noise scale, tr(Σ) / |G|², from the gradients of a batch and of a part of it
/// (McCandlish et al., 2018, appendix A). Numerator and denominator are averaged apart, since only they are unbiased.
struct NoiseScale {
  struct Reading {
    double samples;
    double squared_norm;  ///< Of their mean gradient.
  };

  /// The part of a batch to measure: small enough to cost little, and to differ from the whole.
  static int64_t part_of(int64_t batch) { return ceil_div(batch, 8); }

  /// Readings that are not finite, or of equal sizes, are passed over.
  void add(Reading part, Reading whole);
  /// In samples. None while the noise hides the gradient.
  std::optional<double> estimate() const;

  double noise = 0;  ///< Moving averages, which start at zero alike.
  double signal = 0;
};

}  // namespace braid
