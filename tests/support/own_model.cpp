#include "tests/support/own_model.h"

#include <iterator>
#include <sstream>

namespace braid::test {
namespace {

constexpr int64_t noise_length = 5;
constexpr int64_t noise_features = 3;
constexpr int64_t noise_labels = 2;
constexpr int64_t noise_classes = 5;
constexpr int64_t own_width = 6;

class NoiseSamples final : public Dataset {
 public:
  NoiseSamples(bool labels, uint64_t seed) : labels_(labels), random_(seed, "noise") {}

  int64_t size() const override { return 11; }
  int64_t target_count(int64_t index) const override { return noise_length - index % 5; }
  void read(int64_t index, const Sample& sample) const override {
    random_.normal(100 * index, sample.features);
    random_.normal(100 * index + 50, sample.labels);
    for (int64_t i = 0; i < noise_length; ++i) {
      sample.targets[i] = i >= target_count(index) ? masked_target
                          : labels_                ? 0
                                                   : int32_t((3 * index + i) % noise_classes);
    }
  }

 private:
  bool labels_;
  RandomSequence random_;
};

/// Adds each token to the next one of its sample.
class AddEarlier final : public Layer {
 public:
  std::vector<Parameter*> parameters() override { return {}; }
  int64_t cost() const override { return own_width; }
  int64_t output_width() const override { return own_width; }
  Buffer forward(const Pass& pass, Buffer x, Saved& /*saved*/) override { return add(pass, x, own_width, 0); }
  Buffer backward(const Pass& pass, Buffer dy, Saved& /*saved*/) override { return add(pass, dy, 0, own_width); }

 private:
  static Buffer add(const Pass& pass, Tensor x, int64_t to, int64_t from) {
    const auto slice = [&](Tensor all, int64_t first) {
      return all.reshape(pass.batch.sequences, noise_length * own_width)
          .slice_columns({first, first + (noise_length - 1) * own_width});
    };
    Buffer y = pass.allocate(own_width);
    pass.operators().convert(y, x, Write::assign);
    pass.operators().convert(slice(y, to), slice(x, from), Write::add);
    return y;
  }
};

void squared_errors(const KernelArguments& arguments) {
  const auto& [tensors, numbers] = arguments;
  for (int64_t i = 0; i < tensors[0].count(); ++i) {
    float& value = tensors[0].row<float>()[i];
    const double error = tensors[2].row<int32_t>()[i / noise_labels] < 0 ? 0 : value - tensors[1].row<float>()[i];
    *tensors[3].row<double>() += error * error;
    value = static_cast<float>(2 * error * numbers[0]);
  }
}

class SquaredErrors final : public Head {
 public:
  std::vector<Parameter*> parameters() override { return {}; }
  int64_t cost() const override { return 1; }
  int64_t output_width() const override { return noise_labels; }
  Buffer predict(const Pass& /*pass*/, Buffer input) override { return input; }
  Buffer loss(const Pass& pass, Buffer input, const LossRequest& request) override {
    Buffer values = pass.allocate(noise_labels);
    pass.operators().convert(values, input, Write::assign);
    pass.operators().run({"squared_errors", squared_errors},
                         {{values, pass.batch.labels, pass.batch.targets, request.total}, {request.scale}});
    return values;
  }
};

Model own_layers(const ModelRecipe& recipe, bool tokenwise) {
  Model model;
  model.layers.push_back(make_dense(recipe, "in", noise_features, own_width));
  model.layers.push_back(make_feed_forward(recipe, "first", own_width, 7));
  if (!tokenwise) model.layers.push_back(std::make_unique<AddEarlier>());
  model.layers.push_back(make_feed_forward(recipe, "second", own_width, 7));
  return model;
}

}  // namespace

Config bare(std::string_view overrides) {
  Config config{.model = {.init_std = 0.3},
                .data = {.seq_len = noise_length},
                .train = {.steps = 3, .global_batch = 7, .device = DeviceKind::cpu, .threads = 1},
                .optimizer = {.name = OptimizerKind::sgd, .lr = 0.1, .momentum = 0, .weight_decay = 0, .clip_norm = 0}};
  std::istringstream words{std::string(overrides)};
  apply_overrides(config, {std::istream_iterator<std::string>(words), {}});
  return config;
}

std::shared_ptr<const Dataset> noise_samples(bool labels, uint64_t seed) {
  return std::make_shared<NoiseSamples>(labels, seed);
}

Batch batch_of(const Dataset& dataset, int64_t samples, bool labels) {
  const size_t label_count = labels ? noise_length * noise_labels : 0;
  Batch batch{.targets = std::vector<int32_t>(samples * noise_length),
              .features = std::vector<float>(samples * noise_length * noise_features),
              .labels = std::vector<float>(samples * label_count)};
  for (int64_t i = 0; i < samples; ++i) {
    dataset.read(
        i, {.targets = std::span(batch.targets).subspan(i * noise_length, noise_length),
            .features =
                std::span(batch.features).subspan(i * noise_length * noise_features, noise_length * noise_features),
            .labels = std::span(batch.labels).subspan(i * label_count, label_count)});
  }
  return batch;
}

Task classifier_task(bool tokenwise) {
  const auto model = [=](const ModelRecipe& recipe) {
    return Model{own_layers(recipe, tokenwise).layers, make_classifier(recipe, "classes", own_width, noise_classes)};
  };
  return {model, noise_samples(false), noise_samples(false, 1), noise_features};
}

Task regression_task() {
  const auto make = [](const ModelRecipe& recipe) {
    Model model{own_layers(recipe, false).layers, std::make_unique<SquaredErrors>()};
    model.layers.push_back(make_dense(recipe, "out", own_width, noise_labels));
    return model;
  };
  return {make, noise_samples(true), noise_samples(true, 1), noise_features, noise_labels};
}

}  // namespace braid::test
