#pragma once

#include <optional>

#include <braid/comm/channel.h>
#include "memory/offload/depot.h"
#include "memory/optim/update_rule.h"
#include "memory/zero/zero_policy.h"

namespace braid {

/// Gradients are summed as integers, which gives the same bits in any order.
struct FixedPoint {
  float limit;    ///< The largest contribution with which no sum can wrap.
  Tensor faults;  ///< [1] int64, set by a contribution that is larger, or NaN.
};

/// What a rank's units share. All of it must outlive them.
struct UnitContext {
  Operators& operators;
  Arena& arena;
  Depot& depot;
  Channel& replicas;
  const UpdateRule& rule;
  ZeroPolicy zero;
  DType compute_type;
  std::optional<FixedPoint> fixed_point;
  bool trains = true;  ///< Otherwise units have only their weights, in the compute type.
};

}  // namespace braid
