#include "engine/optimizer/optimizer_shards.h"

#include <numeric>
#include <utility>

#include "comm/local.h"
#include "engine/optimizer/inventory.h"
#include "kernels/meta/device.h"
#include "parallel/gradient_sums.h"

namespace braid {
namespace {

ZeroPolicy policy_for_buffers(int stage, int replicas) {
  ZeroPolicy zero = ZeroPolicy::of(stage, replicas);
  zero.shards_weights = zero.shards_optimizer;
  return zero;
}

}  // namespace

// The program decides the order of the transfers, so those are bounded rather than rehearsed. Of two that overlap, the
// later goes below the earlier if it fits there, so the gap that it leaves otherwise is smaller than itself.
int64_t OptimizerShards::plan(std::span<const Bucket> buckets, const OptimizerOptions& options,
                              const Channel& replicas) {
  Group group{"replicas", std::vector<int>(replicas.size())};
  std::iota(group.members.begin(), group.members.end(), 0);
  const auto device = meta::make_device({});
  const auto transport = make_meta_transport(replicas.rank());
  Arena arena(*device, meta::unlimited_bytes);
  Channel channel(*device, *transport, group);
  const OptimizerShards shards(buckets, options, *device, arena, channel);

  int64_t largest = 0;
  for (const Unit& unit : shards.units_) largest = std::max(largest, unit.layout().size);
  const int64_t weights = shards.zero_.shards_weights ? largest * size_of(buckets[0][0].weights.dtype) : 0;
  const int64_t gradient = shards.zero_.shards_gradients ? largest * size_of(DType::f32) : 0;
  return arena.usage().extent_bytes + weights + 2 * gradient;
}

OptimizerShards::OptimizerShards(std::span<const Bucket> buckets, const OptimizerOptions& options, Device& device,
                                 Arena& arena, Channel& replicas)
    : buckets_(buckets),
      device_(device),
      replicas_(replicas),
      zero_(policy_for_buffers(options.zero, replicas.size())),
      rule_(make_rule(
          {.kind = options.name, .betas = options.betas, .epsilon = options.eps, .momentum = options.momentum})),
      store_(device, arena, nullptr) {
  const UnitContext context{device.operators(),         arena, store_, replicas, rule_.get(), zero_,
                            buckets[0][0].weights.dtype};
  for (const Bucket& bucket : buckets) {
    std::vector<Parameter*> list;
    for (const TrainedTensor& trained : bucket) {
      const GlobalTensor tensor = global_tensor_of(trained);
      list.push_back(&parameters_.emplace_back(Piece{tensor, whole(tensor), /*owner=*/!trained.copy}));
    }
    units_.emplace_back(context, std::move(list), /*copy=*/false);
  }
}

void OptimizerShards::contribute(size_t bucket, Tensor TrainedTensor::* buffer) {
  Unit& unit = units_[bucket];
  end_reduction();
  unit.gradient().bind();
  for (size_t i = 0; buffer && i < buckets_[bucket].size(); ++i) {
    const auto [sum, write] = unit.parameters()[i]->gradient();
    device_.operators().convert(sum, buckets_[bucket][i].*buffer, write);
  }
  unit.gradient().unbind();
}

void OptimizerShards::start_reduction(size_t bucket) {
  end_reduction();
  reducing_ = &units_[bucket];
  reducing_->gradient().reduce();
}

void OptimizerShards::end_reduction() {
  if (reducing_) std::exchange(reducing_, nullptr)->gradient().collect();
}

// The weights take a gradient's way into the shards, with zeros from all replicas but the first.
void OptimizerShards::take_weights(size_t bucket) {
  Unit& unit = units_[bucket];
  drop_gather();
  contribute(bucket, replicas_.rank() == 0 ? &TrainedTensor::weights : nullptr);
  start_reduction(bucket);
  end_reduction();
  for (const FlatLayout::Segment& segment : unit.layout().segments) {
    device_.compute().copy(unit.master().values.slice(segment.range),
                           unit.gradient().shard().values.slice(segment.range));
  }
  unit.gradient().forget();
  unit.publish_master();
}

void OptimizerShards::take_gradients(size_t bucket) {
  contribute(bucket, &TrainedTensor::gradient);
  if (zero_.shards_gradients) start_reduction(bucket);
}

void OptimizerShards::start_gather(size_t bucket) {
  if (!zero_.shards_weights || gathering_ == &units_[bucket]) return;
  drop_gather();
  gathering_ = &units_[bucket];
  gathering_->gather();
}

void OptimizerShards::drop_gather() {
  if (gathering_) std::exchange(gathering_, nullptr)->release();
}

void OptimizerShards::give_weights(size_t bucket) {
  Unit& unit = units_[bucket];
  start_gather(bucket);
  unit.bind_weights();
  for (size_t i = 0; i < buckets_[bucket].size(); ++i) {
    device_.compute().copy(buckets_[bucket][i].weights, unit.parameters()[i]->value());
  }
  drop_gather();
}

void OptimizerShards::await_transfers() {
  drop_gather();
  end_reduction();
}

void OptimizerShards::complete_gradients(Tensor squares) {
  for (size_t bucket = 0; !zero_.shards_gradients && bucket < units_.size(); ++bucket) start_reduction(bucket);
  await_transfers();
  for (Unit& unit : units_) add_gradient_squares(device_.operators(), squares, unit, unit.gradient().shard().values);
}

}  // namespace braid
