#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kernels/meta/trace.h"

namespace braid {

/// How long one of a rank's operators, copies, host calls or transfers takes once it has started, in any unit.
using Costs = std::function<double(int rank, const meta::Record& record)>;

struct RankTiming {
  double computing = 0;  ///< The compute stream's operators, copies and host calls.
  double idle = 0;       ///< The rest of the step.
  /// The idle time until the rank's last record, by the group whose call the compute stream waited for, whatever held
  /// that call up. A wait for another stream's own work, such as a copy, goes under that stream's name.
  std::map<std::string, double> waiting;
};

struct StepTiming {
  double time = 0;  ///< When the last stream of the last rank ends.
  std::vector<RankTiming> ranks;
};

}  // namespace braid
