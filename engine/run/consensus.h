#pragma once

#include <braid/comm/world.h>
#include <braid/core/log.h>
#include <braid/telemetry/metrics.h>
#include "engine/step/totals.h"
#include "parallel/sync/replica_sync.h"

namespace braid {

/// Turns what a rank knows of each step into the metrics and votes that all ranks agree on. Here they have agreed
/// within the step, so nothing is left to do. Where replicas step alone, a subclass learns the rest some steps later.
class Consensus {
 public:
  /// Whether the step must be agreed on now, given the votes that are known, since a save or an evaluation follows it.
  using MustMeet = std::function<bool(const Votes&)>;

  virtual ~Consensus() = default;

  /// Collective. Returns whether this step is agreed on, and if so replaces the arguments with what holds for all.
  virtual bool agree(StepMetrics& /*metrics*/, Votes& /*votes*/, const MustMeet& /*must_meet*/) { return true; }
  /// Collective. Agrees on all steps so far.
  virtual void settle() {}
  /// The oldest step that was agreed on only after its own call of agree().
  virtual std::optional<StepMetrics> take_late() { return std::nullopt; }
};

/// All references must outlive it.
std::unique_ptr<Consensus> make_consensus(const Config& config, const World& world, ReplicaSync& sync, const Log& log);

}  // namespace braid
