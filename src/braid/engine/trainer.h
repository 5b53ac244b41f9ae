#pragma once

#include <deque>

#include "braid/engine/feeder.h"
#include "braid/engine/job.h"
#include "braid/parallel/pipeline/executor.h"

namespace braid {

/// One rank's training step, on whichever device and transport it is given. It knows nothing of files or progress,
/// so the same code rehearses on the meta device and then runs on the real one.
class Trainer {
 public:
  struct StepResult {
    double loss;
    double gradient_norm;  ///< If it is not finite, every rank has skipped the update.
  };

  /// The memory that a Trainer will use on a device with these traits, found by running one on the meta device.
  static MemoryUsage rehearse(const Job& job, int rank, DeviceTraits traits);

  /// Collective. The weights start at zero. All arguments must outlive the trainer.
  Trainer(const Job& job, int rank, Device& device, Arena& arena, Transport& transport);

  /// Collective, and synchronises once. `samples` are a global batch, and `update` numbers the update from 1.
  StepResult step(const Dataset& dataset, Range samples, double rate, int64_t update);
  /// Collective. The mean loss over all unmasked tokens, each counted once.
  double evaluate(const Dataset& dataset);

  std::deque<Unit>& units() { return units_; }
  const Partition& partition() const { return partition_; }
  const UpdateRule& rule() const { return *rule_; }

 private:
  struct Totals {
    double loss;
    double squared_norm;
  };

  Stage stage() { return {device_, arena_, groups_, model_, partition_, units_, dtype_, config_.train.recompute}; }
  Tensor loss_total() const { return totals_.slice({0, 1}); }
  Tensor squared_norm() const { return totals_.slice({1, 2}); }
  void sum_copies();
  Totals read_totals();

  const Config& config_;
  Device& device_;
  Arena& arena_;
  DType dtype_;
  Mesh mesh_;
  Pipeline pipeline_;
  ZeroPolicy zero_;
  BatchShape batch_;
  int64_t evaluation_round_;
  Model model_;
  Partition partition_;
  ProcessGroups groups_;
  std::unique_ptr<UpdateRule> rule_;
  std::deque<Unit> units_;
  Feeder feeder_;
  Program program_;
  Buffer totals_;  // a Totals
  Memory pinned_totals_;
};

}  // namespace braid
