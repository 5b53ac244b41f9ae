#include "tests/parallel/sync/bowl.h"

#include <fmt/core.h>

namespace braid::test::bowl {
namespace {

void draw(int64_t sample, std::span<float> values) {
  RandomSequence(1, "points").normal(sample * 1000, values);
  for (float& value : values) value += centre;
}

class Points final : public Dataset {
 public:
  int64_t size() const override { return 1 << 20; }
  int64_t target_count(int64_t /*index*/) const override { return 1; }
  void read(int64_t index, const Sample& sample) const override { draw(index, sample.labels); }
};

class Identity final : public Layer {
 public:
  std::vector<Parameter*> parameters() override { return {}; }
  int64_t cost() const override { return 1; }
  int64_t output_width() const override { return 1; }
  Buffer forward(const Pass& /*pass*/, Buffer x, Saved& /*saved*/) override { return x; }
  Buffer backward(const Pass& /*pass*/, Buffer dy, Saved& /*saved*/) override { return dy; }
};

void distances(const KernelArguments& arguments) {
  const std::vector<Tensor>& all = arguments.tensors;
  const auto [weights, points, targets, total, gradient] = std::tie(all[0], all[1], all[2], all[3], all[4]);
  for (int64_t token = 0; token < points.rows; ++token) {
    for (int64_t i = 0; targets.row<int32_t>()[token] >= 0 && i < weights.count(); ++i) {
      const double distance = double{weights.row<float>()[i]} - points.row<float>(token)[i];
      *total.row<double>() += distance * distance / 2;
      if (!gradient.empty()) gradient.row<float>()[i] += static_cast<float>(distance * arguments.numbers[0]);
    }
  }
}

class Distance final : public Head {
 public:
  explicit Distance(const ModelRecipe& recipe)
      : matrix_(recipe.split.replicated(recipe.matrix("matrix", 20, 30))),
        vector_(recipe.split.replicated(ModelRecipe::vector("vector", vector.size(), 1))) {}

  std::vector<Parameter*> parameters() override { return {&matrix_, &vector_}; }
  int64_t cost() const override { return 1; }
  int64_t output_width() const override { return 1; }
  Buffer predict(const Pass& /*pass*/, Buffer input) override { return input; }
  Buffer loss(const Pass& pass, Buffer input, const LossRequest& request) override {
    for (const auto& [parameter, range] : {std::pair{&matrix_, matrix}, {&vector_, vector}}) {
      const Tensor gradient = request.gradients ? parameter->cleared_gradient(pass.operators()) : Tensor{};
      pass.operators().run({"distances", distances}, {{parameter->value(), pass.batch.labels.slice_columns(range),
                                                       pass.batch.targets, request.total, gradient},
                                                      {request.scale}});
    }
    return input;
  }

 private:
  Parameter matrix_;
  Parameter vector_;
};

}  // namespace

Vector point(int64_t sample) {
  std::vector<float> values(size);
  draw(sample, values);
  Vector wide(size);
  std::ranges::copy(values, std::begin(wide));
  return wide;
}

Task task() {
  const auto make = [](const ModelRecipe& recipe) {
    Model model{.head = std::make_unique<Distance>(recipe)};
    model.layers.push_back(std::make_unique<Identity>());
    return model;
  };
  return {.model = make, .train = std::make_shared<Points>(), .feature_width = 1, .label_width = size};
}

Config config(int replicas, const std::string& overrides) {
  return bare(
      fmt::format("data.seq_len=1 data.shuffle=false train.steps=100 train.global_batch={} {}", replicas, overrides));
}

Vector weights_of(Engine& engine) {
  Vector weights(size);
  std::ranges::copy(engine.read_parameter("matrix"), &weights[matrix.begin]);
  std::ranges::copy(engine.read_parameter("vector"), &weights[vector.begin]);
  return weights;
}

}  // namespace braid::test::bowl
