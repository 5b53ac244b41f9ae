#pragma once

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

}  // namespace braid
