#include "engine/step/trainer.h"

#include <cmath>

#include "engine/job/layout.h"
#include "kernels/fixed_point.h"
#include "parallel/pipeline/lowering.h"

namespace braid {
namespace {

/// At least 1, so that a batch that is all masked has a loss and a gradient of zero.
double count_targets(const Dataset& dataset, Range samples) {
  int64_t count = 0;
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) count += dataset.target_count(sample);
  return static_cast<double>(std::max<int64_t>(count, 1));
}

/// The samples that evaluation takes at a time: enough to keep the pipeline busy, and no more, since early stages run
/// ahead without backward passes to hold them, and what they send piles up. It is whole micro-batches, so that
/// those are the same in every layout.
int64_t evaluation_round_of(const Job& job) {
  return std::min(job.filling_batch(), round_up(job.config.train.global_batch, job.config.train.micro_batch));
}

}  // namespace

Trainer::Trainer(const Job& job, int rank, Device& device, Arena& arena, Transport& transport, Storage* storage)
    : config_(job.config),
      device_(device),
      arena_(arena),
      options_(job.pass_options()),
      mesh_(job.mesh(rank)),
      pipeline_(pipeline_of(config_.parallel)),
      zero_(job.zero()),
      batch_{config_.train.micro_batch, config_.data.seq_len,   mesh_.size(axis::data),
             job.packs_documents(),     job.task.feature_width, job.task.label_width},
      evaluation_round_(evaluation_round_of(job)),
      model_(job.model(mesh_.index(axis::tensor))),
      partition_(job.partition(model_, mesh_.index(axis::pipeline))),
      groups_(mesh_, partition_.tied_stages, job.shard_size(), config_.sync.active(), device, transport),
      rule_(make_rule(config_)),
      totals_(device, arena, batch_.micro_batches(config_.train.global_batch), batch_.replicas,
              config_.train.reproducible),
      depot_(device, arena, storage),
      feeder_(device, arena, batch_, mesh_.index(axis::data), config_.train.global_batch),
      may_defer_(job.may_defer()) {
  const UnitContext context{device.operators(), arena,         depot_,      groups_.data, *rule_, zero_,
                            options_.dtype,     fixed_point(), job.trains()};
  for (const Partition::UnitPlan& plan : partition_.units) {
    units_.emplace_back(context, plan.parameters, plan.copy || (!groups_.apart && groups_.shard_groups.rank() > 0));
  }
  for (const int index : partition_.own_modules) model_.module(index).prepare(device, arena);
  updater_.emplace(job, stage(), mesh_, *rule_, transport);
}

// The limit counts the contributions that are not all zeros, which neither the data nor the pipeline degree changes.
std::optional<FixedPoint> Trainer::fixed_point() const {
  if (!config_.train.reproducible) return std::nullopt;
  const int64_t contributions =
      ceil_div(config_.train.global_batch, batch_.micro_batch) * mesh_.size(axis::tensor) * partition_.most_uses;
  return FixedPoint{largest_fixed_limit / static_cast<float>(contributions), totals_.faults()};
}

MemoryUsage Trainer::memory_usage() const {
  MemoryUsage usage = arena_.usage();
  usage.offloaded_bytes = depot_.offloaded_bytes();
  return usage;
}

void Trainer::sum_totals(Channel& ranks, Votes votes) {
  if (mesh_.index(axis::tensor) > 0) totals_.forget_losses();  // they repeat the first tensor rank's
  totals_.sum_over_ranks(ranks, votes);
}

void Trainer::publish_weights() {
  publish_masters(units_);
  device_.compute().synchronize();
}

// A ramp goes through many sizes, of which a step needs at most two.
const Program& Trainer::training_program(int micro_batches) {
  if (const auto found = programs_.find(micro_batches); found != programs_.end()) return found->second;
  if (programs_.size() == 2) programs_.clear();
  return programs_[micro_batches] = lower(pipeline_.training(micro_batches, may_defer_), partition_, zero_);
}

// A replica that steps alone scales its share up, so that the replicas' mean is the whole batch's gradient.
double Trainer::compute_gradient(const Dataset& dataset, Range samples, const StepPlan& plan) {
  const double targets = count_targets(dataset, samples) / (updater_->averaging() ? groups_.shard_groups.size() : 1);
  totals_.clear();
  execute(training_program(batch_.micro_batches(samples.size())), stage(),
          {feeder_.load(dataset, samples), totals_.losses(mesh_.index(axis::data)), plan.number,
           static_cast<float>(1 / targets)});
  device_.begin_range("sum gradients");
  updater_->complete_gradients(plan.number, totals_.squares());
  sum_totals(updater_->stepping_ranks(), plan.vote ? plan.vote() : Votes{});
  device_.end_range();
  return targets;
}

Trainer::StepResult Trainer::step(const Dataset& dataset, Range samples, const StepPlan& plan) {
  const double targets = compute_gradient(dataset, samples, plan);
  device_.begin_range("update");
  updater_->update(totals_.squared_norm(), plan);
  device_.end_range();
  double loss = 0;
  const double squared_norm = totals_.read(loss);
  return {loss / targets, std::sqrt(squared_norm), totals_.votes()};
}

double Trainer::probe(const Dataset& dataset, Range samples, int64_t step) {
  compute_gradient(dataset, samples, {.number = step});
  for (Unit& unit : units_) unit.gradient().forget();
  double loss = 0;
  return totals_.read(loss);
}

Program Trainer::forward_program(size_t micro_batches) const {
  return lower(pipeline_.evaluation(static_cast<int>(micro_batches)), partition_, zero_);
}

double Trainer::evaluate(const Dataset& dataset) {
  double loss = 0;
  for (const Range round : runs_of({0, dataset.size()}, evaluation_round_)) {
    const auto batches = feeder_.load(dataset, round);
    totals_.clear();
    execute(forward_program(batches.size()), stage(), {batches, totals_.losses(mesh_.index(axis::data))});
    sum_totals(groups_.world, {});
    totals_.read(loss);
  }
  return loss / count_targets(dataset, {0, dataset.size()});
}

void Trainer::predict(const Dataset& dataset, Arena& arena, const std::function<void(int64_t, Tensor)>& use) {
  const Stage apart{device_, arena, depot_, groups_, model_, partition_, units_, options_};
  for (const Range round : runs_of({0, dataset.size()}, evaluation_round_)) {
    const auto batches = feeder_.load(dataset, round);
    const auto widen = [&](const MicroBatch& batch, Tensor predictions) {
      const Buffer wide = arena.allocate(Category::buffers, DType::f32, predictions.rows, predictions.columns);
      device_.operators().convert(wide, predictions, Write::assign);
      use(round.begin + batch.first_sample, wide);
    };
    execute(forward_program(batches.size()), apart, {.batches = batches, .on_predictions = widen});
    device_.compute().synchronize();
  }
}

}  // namespace braid
