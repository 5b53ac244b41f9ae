#pragma once

#include <deque>
#include <span>

#include "braid/memory/unit.h"
#include "braid/parallel/partition.h"
#include "braid/parallel/pipeline/action.h"
#include "braid/parallel/process_groups.h"

namespace braid {

/// One rank's part of a model, ready to run.
struct Stage {
  Device& device;
  Arena& arena;
  ProcessGroups& groups;
  const Model& model;
  const Partition& partition;
  std::deque<Unit>& units;  ///< As partition.units.
  DType dtype;
  Recompute recompute;
};

/// Queues a lowered program on the device, without waiting for any of it. Afterward all of it is ordered before
/// whatever comes next on the compute stream, and the arena holds what it held before.
void execute(const Program& program, const Stage& stage, std::span<const MicroBatch> batches, const LossRequest& loss);

}  // namespace braid
