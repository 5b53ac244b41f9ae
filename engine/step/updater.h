#pragma once

#include "engine/job/job.h"
#include "engine/step/totals.h"
#include "parallel/sync/averaging.h"
#include "parallel/sync/compression.h"

namespace braid {

struct StepPlan {
  int64_t number = 1;
  int64_t update = 1;  ///< Counts only the steps that were not skipped.
  double rate = 0;
  std::function<Votes()> vote;                ///< Asked as late in the step as can be.
  std::function<std::vector<double>()> note;  ///< For Averaging.
};

std::unique_ptr<UpdateRule> make_rule(const Config& config);

/// The second half of a step: from each shard group's gradient to new weights, by the way that `sync` chooses.
/// All methods are collective, and none makes the host wait.
class Updater {
 public:
  /// The stage's units exist.
  Updater(const Job& job, const Stage& stage, const Mesh& mesh, const UpdateRule& rule, Transport& transport);

  /// Those that take a step together: all, or under delayed averaging one replica.
  Channel& stepping_ranks() const { return averaging_ ? stage_.groups.replica : stage_.groups.world; }

  /// Adds this rank's share of the gradient's squared norm to `squares`.
  void complete_gradients(int64_t step, Tensor squares);
  /// The device clips, or skips, by the norm that it holds.
  void update(Tensor squared_norm, const StepPlan& plan);

  /// Null unless replicas average.
  Averaging* averaging() { return averaging_ ? &*averaging_ : nullptr; }
  ReplicaStates replica_states() const;

 private:
  void measure_tensors(const Update& settings, int64_t number);

  const Config& config_;
  Stage stage_;
  const UpdateRule& rule_;
  std::optional<TensorNorms> norms_;
  std::optional<CompressedSum> compression_;
  std::optional<Averaging> averaging_;
};

}  // namespace braid
