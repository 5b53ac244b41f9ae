#include "braid/plan/bounds.h"

#include <numeric>

#include "braid/plan/seating.h"

namespace braid {

template <class Key, class Find>
std::optional<double> Bounds::remember(std::map<Key, std::optional<double>>& known, const Key& key, const Find& find) {
  const auto [entry, is_new] = known.try_emplace(key);
  try {
    if (is_new) entry->second = find();
  } catch (const ConfigError& error) {
    if (refusal_.empty()) refusal_ = error.what();
  }
  return entry->second;
}

std::optional<double> Bounds::least_seconds(const Outline& outline) {
  const auto& [data, tensor, stages, sequence, schedule, chunks, micro_batch, recompute] = outline;
  const auto share = remember(shares_, {stages, schedule, chunks}, [&] { return largest_share(outline); });
  if (!share) return std::nullopt;
  const auto each = remember(micro_batch_s_, {data * tensor * stages, tensor, sequence, micro_batch, recompute},
                             [&] { return time_micro_batch(outline); });
  if (!each) return std::nullopt;

  // The last stage waits for the others' first forward passes, and unless work is deferred, for their last backward
  // passes too. A forward pass is at least a quarter of all three.
  const Pipeline pipeline = pipeline_of({.pipeline = stages, .schedule = schedule, .chunks = chunks});
  const bool defers = schedule == ScheduleKind::zero_bubble || schedule == ScheduleKind::zbv;
  const double filling = (defers ? 0.25 : 0.75) * (stages - 1) / pipeline.chunks();
  const auto count = static_cast<double>(ceil_div(planner_.config().train.global_batch, micro_batch * data));
  return *each * std::max(count * *share, count / stages + filling);
}

// Through the whole model: what a second one adds to a step of one tensor group.
double Bounds::time_micro_batch(const Outline& outline) const {
  Config config = space_.lay_out({.tensor = outline.tensor,
                                  .sequence = outline.sequence,
                                  .micro_batch = outline.micro_batch,
                                  .recompute = outline.recompute},
                                 {});
  config.parallel.layers_per_stage.clear();
  const Seating seating(planner_.cluster(), outline.data * outline.tensor * outline.pipeline, config.train.threads);
  config.train.threads = seating.threads;
  Job job = planner_.job(config);
  const auto seconds = [&](int count) {
    job.config.train.global_batch = count * outline.micro_batch;
    return plan_step(job, planner_.cluster(), {RankPlan{}}, {}).seconds;
  };
  return seconds(2) - seconds(1);
}

// Of the model's arithmetic, for the stage that sets the pace.
double Bounds::largest_share(const Outline& outline) const {
  const Job job = planner_.job(
      space_.lay_out({.pipeline = outline.pipeline, .schedule = outline.schedule, .chunks = outline.chunks}, {}));
  const Pipeline pipeline = pipeline_of(job.config.parallel);
  const Partition partition = job.partition(job.model(0), 0);
  std::vector<double> costs(pipeline.stages);
  for (int chunk = 0; chunk < pipeline.chunks(); ++chunk) {
    const auto [forward, input_gradient, weight_gradient] = partition.costs[chunk];
    costs[pipeline.stage_of(chunk)] += static_cast<double>(forward + input_gradient + weight_gradient);
  }
  return std::ranges::max(costs) / std::reduce(costs.begin(), costs.end());
}

}  // namespace braid
