#include "parallel/sync/codecs.h"

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

/// total += gradient, through `velocity` if there is one. That is a step of SGD at a rate of -1, which also clips, and
/// changes nothing unless the norm is finite.
void accumulate(Operators& operators, Tensor total, Tensor gradient, Tensor squared_norm, float clip_norm = 0,
                Tensor velocity = {}, float momentum = 0) {
  operators.sgd(
      {.weights = total, .gradient = gradient, .squared_norm = squared_norm, .clip_norm = clip_norm, .rate = -1},
      velocity, momentum);
}

class Bf16Codec final : public Codec {
 public:
  Bf16Codec(const Stage& stage, const FlatShards& flat, Channel& replicas)
      : operators_(stage.device.operators()), flat_(flat), replicas_(replicas), values_(flat.allocate(DType::bf16)) {}

  bool has_memory() const override { return false; }
  void put(Range place, Tensor gradient, const Norms& /*norms*/) override {
    operators_.convert(values_.slice(place), gradient, Write::assign);
  }
  void exchange(int64_t /*step*/, const Norms& /*norms*/) override { replicas_.await(replicas_.all_reduce(values_)); }
  void get(size_t unit, Tensor gradient) override {
    operators_.convert(gradient, values_.slice(flat_.of(unit)), Write::assign);
  }

 private:
  Operators& operators_;
  const FlatShards& flat_;
  Channel& replicas_;
  Buffer values_;
};

/// A reduce-scatter and an all-gather, each in int8, so the traffic does not grow with the number of replicas. Each
/// replica sums one chunk in fp32, and keeps what both roundings left over for the next step.
class Int8Codec final : public Codec {
 public:
  Int8Codec(const Stage& stage, const FlatShards& flat, Channel& replicas)
      : stage_(stage),
        flat_(flat),
        replicas_(replicas),
        blocks_(ceil_div(flat.size(), quantized_block * replicas.size())),
        residual_(flat.allocate(DType::f32, replicas.size() * blocks_ * quantized_block - flat.size())),
        packed_(stage.arena.allocate(Category::buffers, DType::i32, replicas.size() * blocks_, quantized_words)) {}

  void list_state(ReplicaStates& all) const override { flat_.list(all, "residual", residual_, /*owners_only=*/true); }
  void put(Range place, Tensor gradient, const Norms& norms) override {
    accumulate(stage_.device.operators(), residual_.slice(place), gradient, norms.guard);
  }

  void exchange(int64_t /*step*/, const Norms& norms) override {
    Operators& operators = stage_.device.operators();
    const Buffer received = stage_.arena.allocate(Category::buffers, DType::i32, packed_.rows, packed_.columns);
    std::vector<Transfer> transfers;
    for (int peer = 0; peer < replicas_.size(); ++peer) {
      if (peer == replicas_.rank()) continue;
      operators.quantize(packed_.slice_rows(chunk(peer)), residual_of(peer), norms.guard);
      transfers.push_back({Transfer::Kind::send, peer, packed_.slice_rows(chunk(peer))});
      transfers.push_back({Transfer::Kind::receive, peer, received.slice_rows(chunk(peer))});
    }
    replicas_.await(replicas_.exchange(transfers));

    // Its own chunk needs no first rounding. The others' go through a copy, so that NaN stays out of the residual.
    const Buffer others = stage_.arena.allocate(Category::buffers, DType::f32, 1, blocks_ * quantized_block);
    operators.zero(others);
    for (int peer = 0; peer < replicas_.size(); ++peer) {
      if (peer != replicas_.rank()) operators.dequantize(others, received.slice_rows(chunk(peer)), Write::add);
    }
    const Tensor own = packed_.slice_rows(chunk(replicas_.rank()));
    accumulate(operators, residual_of(replicas_.rank()), others, norms.guard);
    operators.quantize(own, residual_of(replicas_.rank()), norms.guard);
    replicas_.await(replicas_.all_gather(packed_, own));
  }

  void get(size_t unit, Tensor gradient) override {
    const Range place = flat_.of(unit);
    const Range blocks{place.begin / quantized_block, ceil_div(place.end, quantized_block)};
    const Buffer values = stage_.arena.allocate(Category::buffers, DType::f32, 1, blocks.size() * quantized_block);
    stage_.device.operators().dequantize(values, packed_.slice_rows(blocks), Write::assign);
    stage_.device.compute().copy(gradient, values.slice(place.shifted(-blocks.begin * quantized_block)));
  }

 private:
  Range chunk(int replica) const { return Range{replica, replica + 1}.scaled(blocks_); }
  Tensor residual_of(int replica) const { return residual_.slice(chunk(replica).scaled(quantized_block)); }

  Stage stage_;
  const FlatShards& flat_;
  Channel& replicas_;
  int64_t blocks_;  // in a chunk
  Buffer residual_;
  Buffer packed_;
};

/// Sends the largest values of each tensor, and keeps the rest. Under SGD this is Deep Gradient Compression (Lin et
/// al., 2018): each replica clips its share, and momentum comes before the selection and stops where a value was sent.
class TopKCodec final : public Codec {
 public:
  TopKCodec(const Config& config, const Stage& stage, const FlatShards& flat, Channel& replicas)
      : config_(config), stage_(stage), flat_(flat), replicas_(replicas), residual_(flat.allocate(DType::f32)) {
    if (uses_dgc(config)) {
      clip_norm_ = static_cast<float>(config.optimizer.clip_norm / std::sqrt(replicas.size()));
      if (config.optimizer.momentum > 0) velocity_ = flat.allocate(DType::f32);
    }
    constexpr int64_t longest_run = int64_t{1} << 30;  // indices have 32 bits
    for (size_t unit = 0; unit < stage.units.size(); ++unit) {
      for (const auto& [piece, range] : stage.units[unit].layout().tensor_runs()) {
        if (!piece->owner || flat.of(unit).empty()) continue;
        for (const Range run : runs_of(range, longest_run)) runs_.push_back({unit, run});
      }
    }
    room_ = stage.arena.allocate(Category::buffers, DType::i32, replicas.size() * choose_counts(1), 2);
  }

  void list_state(ReplicaStates& all) const override {
    flat_.list(all, "residual", residual_, /*owners_only=*/true);
    if (!velocity_.empty()) flat_.list(all, "velocity", velocity_, /*owners_only=*/true);
  }

  void put(Range place, Tensor gradient, const Norms& norms) override {
    Operators& operators = stage_.device.operators();
    Buffer clipped;
    if (clip_norm_ > 0) {
      clipped = stage_.arena.allocate(Category::buffers, DType::f32, 1, gradient.count());
      operators.zero(clipped);
      accumulate(operators, clipped, gradient, norms.own, clip_norm_);
      gradient = clipped;
    }
    accumulate(operators, residual_.slice(place), gradient, norms.guard, /*clip_norm=*/0, velocity_at(place),
               velocity_.empty() ? 0 : static_cast<float>(config_.optimizer.momentum));
  }

  void exchange(int64_t step, const Norms& norms) override {
    count_ = choose_counts(step);
    for (const Run& run : runs_) {
      const Range place = run.range.shifted(flat_.of(run.unit).begin);
      stage_.device.operators().take_largest(entries(replicas_.rank(), run.entries), residual_.slice(place),
                                             velocity_at(place), norms.guard);
    }
    replicas_.await(
        replicas_.all_gather(room_.slice_rows({0, replicas_.size() * count_}), entries(replicas_.rank(), {0, count_})));
  }

  void get(size_t unit, Tensor gradient) override {
    stage_.device.operators().zero(gradient);
    for (const Run& run : std::ranges::equal_range(runs_, unit, {}, &Run::unit)) {
      for (int replica = 0; replica < replicas_.size(); ++replica) {
        stage_.device.operators().add_entries(gradient.slice(run.range), entries(replica, run.entries));
      }
    }
  }

 private:
  struct Run {
    size_t unit;
    Range range;    // in the unit's shard
    Range entries;  // among a replica's, in this step
  };

  /// Returns a replica's entries in all. No step has more than the first.
  int64_t choose_counts(int64_t step) {
    const double density = density_at(config_, step) * (1 - 1e-12);  // 0.07 x 100 is a little above 7 in binary
    int64_t count = 0;
    for (Run& run : runs_) {
      run.entries = {count, count + static_cast<int64_t>(std::ceil(density * static_cast<double>(run.range.size())))};
      count = run.entries.end;
    }
    return count;
  }
  Tensor entries(int replica, Range range) const { return room_.slice_rows(range.shifted(replica * count_)); }
  Tensor velocity_at(Range place) const { return velocity_.empty() ? Tensor{} : velocity_.slice(place); }

  const Config& config_;
  Stage stage_;
  const FlatShards& flat_;
  Channel& replicas_;
  float clip_norm_ = 0;
  Buffer residual_;
  Buffer velocity_;
  std::vector<Run> runs_;
  Buffer room_;
  int64_t count_ = 0;
};

}  // namespace

// Four phases of equal length: 25, 6.25, 1.56 and 0.39%.
double density_at(const Config& config, int64_t step) {
  const int64_t warmup = config.sync.warmup_steps.value_or(uses_dgc(config) ? config.optimizer.warmup_steps : 0);
  if (step > warmup) return config.sync.density;
  const int64_t phase = 4 * (step - 1) / warmup;
  return std::max(config.sync.density, std::pow(0.25, phase + 1));
}

std::unique_ptr<Codec> make_codec(const Config& config, const Stage& stage, const FlatShards& flat, Channel& replicas) {
  if (config.sync.compression == Compression::bf16) return std::make_unique<Bf16Codec>(stage, flat, replicas);
  if (config.sync.compression == Compression::int8) return std::make_unique<Int8Codec>(stage, flat, replicas);
  return std::make_unique<TopKCodec>(config, stage, flat, replicas);
}

}  // namespace braid
