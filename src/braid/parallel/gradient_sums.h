#pragma once

#include "braid/parallel/stage.h"

namespace braid {

/// Collective. After a step's program, a unit's gradient is summed over its shard group only. This adds what else
/// belongs to it: from other shard groups, from tensor ranks that hold the same pieces, and from the other stages of a
/// tied parameter. All holders of a weight then have the same bits of its gradient, so they stay equal.
///
/// It also adds this rank's share of the squared norm to `squares`: fp64, or an exact sum if gradients are fixed point.
void complete_gradients(const Stage& stage, Tensor squares);

}  // namespace braid
