#pragma once

#include "braid/comm/channel.h"
#include "braid/core/arena.h"

namespace braid {

/// What all ranks add up in a step: the losses, and the gradient's squared norm.
///
/// Each micro-batch's loss has a slot of its own, and the host adds those in order. So the layout changes no bit.
class Totals {
 public:
  /// With `exact`, squares are those of fixed-point gradients.
  Totals(Device& device, Arena& arena, Channel& world, int micro_batches, int replicas, bool exact);

  void clear();
  /// [micro-batches, 1] fp64, for one replica to add to.
  Tensor losses(int replica) const { return losses().slice_columns({replica, replica + 1}); }
  /// For this rank's share of the squared norm.
  Tensor squares() const;
  /// [1] int64, if exact: whether a gradient did not fit fixed point.
  Tensor faults() const { return integers_.slice({0, 1}); }

  /// Collective. Afterward squared_norm(), [1] fp64, is the whole model's.
  void sum_over_ranks();
  Tensor squared_norm() const { return reals_.slice({0, 1}); }

  /// Synchronises. Adds the losses to `loss`, and returns the squared norm.
  double read(double& loss);

 private:
  Tensor losses() const;

  Device& device_;
  Channel& world_;
  int replicas_;
  Buffer reals_;     // the squared norm, then the losses
  Buffer integers_;  // the faults, then the words of the exact sum
  Memory pinned_;
};

}  // namespace braid
