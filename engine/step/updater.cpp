#include "engine/step/updater.h"

#include "engine/run/bulletin.h"
#include "parallel/gradient_sums.h"

namespace braid {

std::unique_ptr<UpdateRule> make_rule(const Config& config) {
  const OptimizerConfig& optimizer = config.optimizer;
  if (optimizer.name == OptimizerKind::sgd) return make_sgd(uses_dgc(config) ? 0 : optimizer.momentum);
  return (optimizer.name == OptimizerKind::lamb ? make_lamb : make_adamw)(optimizer.betas[0], optimizer.betas[1],
                                                                          optimizer.eps);
}

Updater::Updater(const Job& job, const Stage& stage, const Mesh& mesh, const UpdateRule& rule, Transport& transport)
    : config_(job.config), stage_(stage), rule_(rule) {
  if (!job.trains()) return;
  if (rule.needs_norms()) norms_.emplace(stage.arena, job.tensors);
  const SyncConfig& sync = config_.sync;
  const Group replicas = mesh.across_runs("", axis::data, job.shard_size());
  if (sync.compresses()) compression_.emplace(config_, stage, transport, replicas);
  if (sync.averages()) averaging_.emplace(sync, stage, transport, replicas, Bulletin::note_size(sync.period));
}

void Updater::complete_gradients(int64_t step, Tensor squares) {
  compression_ ? compression_->complete(step, squares) : braid::complete_gradients(stage_, squares);
}

void Updater::update(Tensor squared_norm, const StepPlan& plan) {
  const Update settings{.squared_norm = squared_norm,
                        .clip_norm = uses_dgc(config_) ? 0 : static_cast<float>(config_.optimizer.clip_norm),
                        .rate = static_cast<float>(plan.rate),
                        .weight_decay = static_cast<float>(config_.optimizer.weight_decay)};
  if (norms_) measure_tensors(settings, plan.update);
  for (Unit& unit : stage_.units) unit.update(settings, plan.update, norms_ ? &*norms_ : nullptr);
  stage_.depot.await_returns();
  if (averaging_) averaging_->after_update(plan.number, plan.note);
}

void Updater::measure_tensors(const Update& settings, int64_t number) {
  Operators& operators = stage_.device.operators();
  operators.zero(norms_->all());
  for (Unit& unit : stage_.units) unit.measure(settings, number, *norms_);
  stage_.depot.await_returns();
  if (compression_ && stage_.groups.shard_groups.rank() > 0) operators.zero(norms_->all());  // they repeat the first's
  stepping_ranks().await(stepping_ranks().all_reduce(norms_->all()));
}

ReplicaStates Updater::replica_states() const {
  if (!stage_.groups.apart) return {};
  ReplicaStates all{stage_.groups.shard_groups.rank(), stage_.groups.shard_groups.size()};
  if (compression_) compression_->list_state(all);
  if (!averaging_) return all;
  averaging_->list_state(all);
  const std::vector<std::string> names = rule_.state_names();
  all.names.insert(all.names.end(), names.begin(), names.end());
  for (const Unit& unit : stage_.units) {
    for (size_t i = 0; i < names.size(); ++i) all.states.push_back({names[i], &unit, unit.state()[i]});
  }
  return all;
}

}  // namespace braid
