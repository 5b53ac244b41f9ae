#pragma once

#include <braid/config/choices.h>
#include <braid/core/range.h>

namespace braid {

/// Where the decay of a branch with a schedule of its own begins, unless the warm-up or wsd's plateau lasts longer.
struct DecayStart {
  int64_t step = 0;
  double share = 1;  ///< Of the peak.
};

/// A linear warm-up to `peak`, then a decay that reaches `minimum` at the last step and stays there.
struct RateSchedule {
  DecayKind decay = DecayKind::constant;
  double peak = 0;
  double minimum = 0;
  int64_t steps = 0;
  int64_t warmup_steps = 0;
  int64_t decay_steps = 0;  ///< For wsd, which holds the peak and falls linearly over these last steps.
  DecayStart start;

  /// Steps count from 1.
  double at(int64_t step) const;
};

}  // namespace braid
