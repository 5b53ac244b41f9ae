#pragma once

#include <deque>

#include "engine/step/feeder.h"
#include "engine/step/updater.h"
#include "parallel/pipeline/executor.h"

namespace braid {

/// One rank's training step, on whichever device and transport it is given. It knows nothing of files or progress,
/// so the same code rehearses on the meta device and then runs on the real one.
class Trainer {
 public:
  /// Under delayed averaging, all of it is this replica's.
  struct StepResult {
    double loss;
    double gradient_norm;  ///< If it is not finite, every rank has skipped the update.
    Votes votes;
  };

  /// Collective. The weights start at zero. All arguments must outlive the trainer, and `storage` is null unless the
  /// job offloads.
  Trainer(const Job& job, int rank, Device& device, Arena& arena, Transport& transport, Storage* storage);

  /// Collective, and synchronises. Hands on weights that were written to the units' masters.
  void publish_weights();

  /// Collective, and synchronises once. `samples` are a global batch.
  StepResult step(const Dataset& dataset, Range samples, const StepPlan& plan);
  /// Collective, and synchronises once. The squared norm of these samples' gradient in that step. Changes nothing.
  double probe(const Dataset& dataset, Range samples, int64_t step);
  /// Collective. The mean loss over all unmasked tokens, each counted once.
  double evaluate(const Dataset& dataset);
  /// Collective. Runs the forward passes with their activations in `arena`. On the head's stage, `use` gets each
  /// micro-batch's first sample and its predictions in fp32.
  void predict(const Dataset& dataset, Arena& arena, const std::function<void(int64_t first, Tensor predictions)>& use);
  /// The fewest samples on which those two run every program that they run on this many: a round and the remainder.
  int64_t standing_for(int64_t samples) const {
    return std::min(samples, evaluation_round_ + samples % evaluation_round_);
  }

  std::deque<Unit>& units() { return units_; }
  Stage stage() { return {device_, arena_, depot_, groups_, model_, partition_, units_, options_}; }
  Depot& depot() { return depot_; }
  MemoryUsage memory_usage() const;
  const Partition& partition() const { return partition_; }
  const UpdateRule& rule() const { return *rule_; }
  Updater& updater() { return *updater_; }

 private:
  std::optional<FixedPoint> fixed_point() const;
  /// Leaves the gradient complete, and the totals summed. Returns the unmasked tokens.
  double compute_gradient(const Dataset& dataset, Range samples, const StepPlan& plan);
  const Program& training_program(int micro_batches);
  void sum_totals(Channel& ranks, Votes votes);
  Program forward_program(size_t micro_batches) const;

  const Config& config_;
  Device& device_;
  Arena& arena_;
  PassOptions options_;
  Mesh mesh_;
  Pipeline pipeline_;
  ZeroPolicy zero_;
  BatchShape batch_;
  int64_t evaluation_round_;
  Model model_;
  Partition partition_;
  ProcessGroups groups_;
  std::unique_ptr<UpdateRule> rule_;
  Totals totals_;
  Depot depot_;
  std::deque<Unit> units_;
  Feeder feeder_;
  bool may_defer_;
  std::map<int, Program> programs_;  // by micro-batches
  std::optional<Updater> updater_;
};

}  // namespace braid
