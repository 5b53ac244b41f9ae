#include "braid/engine/trainer.h"

#include <cmath>
#include <cstring>

#include "braid/comm/local/transport.h"
#include "braid/engine/layout.h"
#include "braid/kernels/meta/device.h"
#include "braid/parallel/pipeline/lowering.h"

namespace braid {
namespace {

std::unique_ptr<UpdateRule> make_rule(const OptimizerConfig& config) {
  if (config.name == OptimizerKind::sgd) return make_sgd(config.momentum);
  return make_adamw(config.betas[0], config.betas[1], config.eps);
}

/// At least 1, so that a batch that is all masked has a loss and a gradient of zero.
double count_targets(const Dataset& dataset, Range samples) {
  int64_t count = 0;
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) count += dataset.target_count(sample);
  return static_cast<double>(std::max<int64_t>(count, 1));
}

/// Stands in for a dataset in a rehearsal.
class Unread final : public Dataset {
 public:
  explicit Unread(int64_t size) : size_(size) {}
  int64_t size() const override { return size_; }
  void read(int64_t /*sample*/, std::span<int32_t> /*inputs*/, std::span<int32_t> /*targets*/) const override {}
  int64_t target_count(int64_t /*sample*/) const override { return 0; }

 private:
  int64_t size_;
};

/// The samples that evaluation takes at a time: enough to keep the pipeline busy, and no more, since early stages run
/// ahead without backward passes to hold them, and what they send piles up.
int64_t evaluation_round(const Job& job) {
  const int64_t filling = job.config.train.micro_batch * job.replicas() * 4 * job.config.parallel.pipeline;
  return std::min(filling, job.config.train.global_batch);
}

}  // namespace

MemoryUsage Trainer::rehearse(const Job& job, int rank, DeviceTraits traits) {
  const auto device = meta::make_device(traits);
  Arena arena(*device, meta::unlimited_bytes);
  const auto transport = make_meta_transport(rank);
  Trainer trainer(job, rank, *device, arena, *transport);
  trainer.step(Unread(0), {0, job.config.train.global_batch}, 0, 1);
  if (job.data.validation) {
    // One full round and the remainder cover every program that evaluation runs.
    const int64_t size = job.data.validation->size();
    const int64_t round = evaluation_round(job);
    trainer.evaluate(Unread(std::min(size, round + size % round)));
  }
  return arena.usage();
}

Trainer::Trainer(const Job& job, int rank, Device& device, Arena& arena, Transport& transport)
    : config_(job.config),
      device_(device),
      arena_(arena),
      dtype_(job.precision()),
      mesh_(job.mesh(rank)),
      pipeline_(pipeline_of(config_.parallel)),
      zero_(job.zero()),
      batch_{config_.train.micro_batch, config_.data.seq_len, mesh_.size(axis::data)},
      evaluation_round_(evaluation_round(job)),
      model_(job.model(mesh_.index(axis::tensor))),
      partition_(job.partition(model_, mesh_.index(axis::pipeline))),
      groups_(mesh_, partition_.tied_stages, job.shard_size(), device, transport),
      rule_(make_rule(config_.optimizer)),
      feeder_(device, arena, batch_, mesh_.index(axis::data), config_.train.global_batch),
      program_(lower(pipeline_.training(batch_.micro_batches(config_.train.global_batch)), partition_, zero_)),
      totals_(arena.allocate(Category::buffers, DType::f64, 1, 2)),
      pinned_totals_(device.allocate_pinned(sizeof(Totals))) {
  const UnitContext context{device.operators(), arena, groups_.data, *rule_, zero_, dtype_};
  for (const Partition::UnitPlan& plan : partition_.units) {
    units_.emplace_back(context, plan.parameters, plan.copy || groups_.shard_groups.rank() > 0);
  }
  for (const int index : partition_.own_modules) model_.module(index).prepare(device, arena);
}

Trainer::StepResult Trainer::step(const Dataset& dataset, Range samples, double rate, int64_t update) {
  const double targets = count_targets(dataset, samples);
  device_.operators().zero(totals_);
  execute(program_, stage(), feeder_.load(dataset, samples), {loss_total(), true, static_cast<float>(1 / targets)});

  sum_copies();
  for (Unit& unit : units_) unit.add_squared_norm(squared_norm());
  groups_.world.await(groups_.world.all_reduce(totals_));

  // The device clips, or skips, by the norm that it holds, so the host need not wait for it.
  const Update settings{.squared_norm = squared_norm(),
                        .clip_norm = static_cast<float>(config_.optimizer.clip_norm),
                        .rate = static_cast<float>(rate),
                        .weight_decay = static_cast<float>(config_.optimizer.weight_decay)};
  for (Unit& unit : units_) unit.update(settings, update);
  for (Unit& unit : units_) unit.await_weights();

  const Totals totals = read_totals();
  return {totals.loss / targets, std::sqrt(totals.squared_norm)};
}

// A unit has a copy in each shard group, and a tied one on several stages. They are sharded alike, so they add their
// gradients shard to shard, get the same bits, and stay equal.
void Trainer::sum_copies() {
  Event last;
  for (const Unit& unit : units_) last = groups_.shard_groups.all_reduce(unit.gradient_shard());
  groups_.shard_groups.await(last);
  for (size_t i = 0; i < units_.size(); ++i) {
    if (partition_.units[i].shared) groups_.tied.await(groups_.tied.all_reduce(units_[i].gradient_shard()));
  }
}

double Trainer::evaluate(const Dataset& dataset) {
  device_.operators().zero(totals_);
  for (int64_t first = 0; first < dataset.size(); first += evaluation_round_) {
    const auto batches = feeder_.load(dataset, {first, std::min(first + evaluation_round_, dataset.size())});
    const Schedule schedule = pipeline_.evaluation(static_cast<int>(batches.size()));
    execute(lower(schedule, partition_, zero_), stage(), batches, {.total = loss_total(), .gradients = false});
    device_.compute().synchronize();
  }
  groups_.world.await(groups_.world.all_reduce(totals_));
  return read_totals().loss / count_targets(dataset, {0, dataset.size()});
}

Trainer::Totals Trainer::read_totals() {
  device_.compute().download(pinned_totals_.get(), totals_);
  device_.compute().synchronize();
  Totals totals{};
  std::memcpy(&totals, pinned_totals_.get(), sizeof totals);
  return totals;
}

}  // namespace braid
