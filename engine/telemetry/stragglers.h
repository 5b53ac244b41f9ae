#pragma once

#include "engine/telemetry/profile.h"

namespace braid {

struct Straggler {
  int rank;
  double slowdown;  ///< Its time computing over a typical rank's for the same work: the median of the steps.
  int slow_steps;
};

/// With fewer timed steps, a hiccup cannot be told from a slow rank.
inline constexpr int steps_to_judge = 3;

/// The ranks that compute much more slowly than others in nearly all timed steps, the slowest first. A rank that only
/// has more to do is none.
std::vector<Straggler> find_stragglers(const Profile& profile);

}  // namespace braid
