#include "tests/engine/optimizer/optimizer_rig.h"

#include <cmath>
#include <cstring>

#include <gtest/gtest.h>

#include <braid/core/random.h>

namespace braid::test {
namespace {

constexpr double rig_rate = 0.01;
constexpr int64_t bucket_bytes = 4096;

/// bf16 holds them exactly.
std::vector<float> coarse(const RandomSequence& random, int64_t count) {
  std::vector<float> values(count);
  random.normal(0, values);
  for (float& value : values) value = static_cast<float>(BFloat16(value));
  return values;
}

}  // namespace

OptimizerRig::OptimizerRig(Grid& grid, const OptimizerOptions& options, DType dtype) : grid_(grid), options_(options) {
  using Shape = std::tuple<const char*, int64_t, int64_t>;
  const std::vector<std::vector<Shape>> shapes{
      {{"bias", 1, 7}, {"matrix", 37, 19}, {"column", 5, 1}}, {{"scalar", 1, 1}}, {{"wide", 3, 130}, {"gain", 1, 131}}};
  std::byte* weights = memory_.emplace_back(grid.device().allocate(3 * bucket_bytes)).get();
  std::byte* gradients = memory_.emplace_back(grid.device().allocate(3 * bucket_bytes)).get();
  for (const std::vector<Shape>& bucket : shapes) {
    buckets_.emplace_back();
    for (int64_t offset = 0; const auto& [name, rows, columns] : bucket) {
      buckets_.back().push_back({name, Tensor::matrix(weights + offset, dtype, rows, columns),
                                 Tensor::matrix(gradients + offset, dtype, rows, columns)});
      offset += rows * columns * size_of(dtype);
      const std::vector<float> start = coarse({0, name}, rows * columns);
      references_[name] = {
          {start.begin(), start.end()}, std::vector(start.size(), 0.0), std::vector(start.size(), 0.0)};
    }
    if (options.zero < 2) gradients += bucket_bytes;
    if (options.zero < 3) weights += bucket_bytes;
  }

  // Only the first replica's count.
  const auto initialise = [&](const Bucket& bucket) {
    for (const TrainedTensor& tensor : bucket) {
      write(tensor.weights, coarse({uint64_t(grid.world().rank()), tensor.name}, tensor.weights.count()));
    }
  };
  std::ranges::for_each(buckets_, initialise);
  optimizer_.emplace(grid, buckets_, options);
  for (size_t bucket = 0; options.zero == 3 && bucket < buckets_.size(); ++bucket) {
    initialise(buckets_[bucket]);
    optimizer_->take_weights(bucket);
  }
}

std::vector<float> OptimizerRig::gradient(const TrainedTensor& tensor, int contribution) const {
  return coarse(RandomSequence(1, tensor.name).branch(updates_).branch(contribution), tensor.gradient.count());
}

void OptimizerRig::step(bool spoiled) {
  const World& world = grid_.world();
  for (int contribution = world.rank(); contribution < contributions; contribution += world.size()) {
    for (size_t bucket = buckets_.size(); bucket-- > 0;) {
      if (options_.zero == 3) optimizer_->gather(bucket);
      if (options_.zero == 3) optimizer_->prefetch((bucket + buckets_.size() - 1) % buckets_.size());
      for (const TrainedTensor& tensor : buckets_[bucket]) {
        std::vector<float> values = gradient(tensor, contribution);
        if (spoiled && contribution + 1 == contributions && tensor.name == "gain") values.back() = INFINITY;
        write(tensor.gradient, values);
      }
      if (options_.zero >= 2) optimizer_->accumulate(bucket);
    }
    if (options_.zero < 2) optimizer_->accumulate();
  }
  const auto [norm, skipped] = optimizer_->step(rig_rate);
  EXPECT_EQ(skipped, spoiled);
  if (!spoiled) {
    EXPECT_NEAR(norm, step_reference(), 1e-6 * norm);
  }
  expect_weights();
}

double OptimizerRig::step_reference() {
  std::map<std::string, std::vector<double>> sums;
  double squares = 0;
  for (const Bucket& bucket : buckets_) {
    for (const TrainedTensor& tensor : bucket) {
      std::vector<double>& sum = sums[tensor.name] = std::vector<double>(tensor.gradient.count());
      for (int i = 0; i < contributions; ++i)
        std::ranges::transform(sum, gradient(tensor, i), sum.begin(), std::plus{});
      for (const double value : sum) squares += value * value;
    }
  }
  const double clip = options_.clip_norm > 0 ? std::min(1.0, options_.clip_norm / (std::sqrt(squares) + 1e-6)) : 1;
  const auto [beta1, beta2] = options_.betas;
  ++updates_;
  for (auto& [name, state] : references_) {
    const double decay = name == "matrix" || name == "column" || name == "wide" ? options_.weight_decay : 0;
    for (size_t i = 0; i < state.weights.size(); ++i) {
      const double g = clip * sums[name][i];
      double& w = state.weights[i];
      if (options_.name == OptimizerKind::sgd) {
        w -= rig_rate * (state.first[i] = options_.momentum * state.first[i] + g + decay * w);
        continue;
      }
      const double mean = (state.first[i] = beta1 * state.first[i] + (1 - beta1) * g) / (1 - std::pow(beta1, updates_));
      const double square =
          (state.second[i] = beta2 * state.second[i] + (1 - beta2) * g * g) / (1 - std::pow(beta2, updates_));
      w -= rig_rate * (decay * w + mean / (std::sqrt(square) + options_.eps));
    }
  }
  return std::sqrt(squares);
}

void OptimizerRig::expect_weights() {
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    if (options_.zero == 3) optimizer_->gather(bucket);
    for (const TrainedTensor& tensor : buckets_[bucket]) {
      const std::vector<double>& expected = references_.at(tensor.name).weights;
      const std::vector<float> actual = read(tensor.weights);
      const double rounding = tensor.weights.dtype == DType::bf16 ? 0x1p-8 : 0;
      for (size_t i = 0; i < actual.size(); ++i) {
        ASSERT_NEAR(actual[i], expected[i], 3e-6 + rounding * std::abs(expected[i])) << tensor.name << " at " << i;
      }
    }
  }
}

// On the CPU these touch the buffers at once. On a GPU they only queue copies, as a program's kernels would.
void OptimizerRig::write(Tensor to, const std::vector<float>& values) {
  const std::vector<BFloat16> halves(values.begin(), values.end());
  const void* source = to.dtype == DType::bf16 ? static_cast<const void*>(halves.data()) : values.data();
  if (grid_.device().traits().host_addressable) {
    std::memcpy(to.data, source, to.bytes());
    return;
  }
  std::byte* pinned = memory_.emplace_back(grid_.device().allocate_pinned(to.bytes())).get();
  grid_.device().compute().upload(to, std::memcpy(pinned, source, to.bytes()));
}

std::vector<float> OptimizerRig::read(Tensor from) {
  if (!grid_.device().traits().host_addressable) {
    std::byte* pinned = memory_.emplace_back(grid_.device().allocate_pinned(from.bytes())).get();
    grid_.device().compute().download(pinned, from);
    grid_.synchronize();
    from.data = pinned;
  }
  if (from.dtype == DType::f32) return {from.row<float>(), from.row<float>() + from.count()};
  return {from.row<BFloat16>(), from.row<BFloat16>() + from.count()};
}

}  // namespace braid::test
