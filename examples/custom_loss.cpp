// Fits a function with a loss of one's own, whose arithmetic is a kernel of one's own, on batches of one's own:
//
//     braidrun --nproc-per-node 4 build/examples/custom_loss parallel.tensor=2 parallel.zero=3

#include <cmath>
#include <iostream>
#include <random>

#include <braid/braid.h>

namespace {

using namespace braid;

/// Replaces each prediction with its gradient. For a GPU, a Kernel also takes a function that launches the same there.
void squared_error(const KernelArguments& arguments) {
  float* values = arguments.tensors[0].row<float>();
  const float* labels = arguments.tensors[1].row<float>();
  const int32_t* targets = arguments.tensors[2].row<int32_t>();
  double& total = *arguments.tensors[3].row<double>();
  const double scale = arguments.numbers[0];
  for (int64_t token = 0; token < arguments.tensors[0].rows; ++token) {
    const double error = targets[token] < 0 ? 0 : values[token] - labels[token];  // the engine pads with masked ones
    total += error * error;
    values[token] = static_cast<float>(2 * error * scale);
  }
}

/// Takes one number a token as its prediction.
class SquaredError final : public Head {
 public:
  std::vector<Parameter*> parameters() override { return {}; }
  int64_t cost() const override { return 1; }
  int64_t output_width() const override { return 1; }

  Buffer loss(const Pass& pass, Buffer input, const LossRequest& request) override {
    const Buffer values = pass.allocate(DType::f32, input.rows, 1);  // the input may be bf16
    Buffer gradient = pass.allocate(1);
    pass.operators().convert(values, input, Write::assign);
    pass.operators().run({.name = "squared_error", .cpu = squared_error},
                         {{values, pass.batch.labels, pass.batch.targets, request.total}, {request.scale}});
    pass.operators().convert(gradient, values, Write::assign);
    return gradient;
  }
  Buffer predict(const Pass& /*pass*/, Buffer input) override { return input; }
};

Model make_regressor(const ModelRecipe& recipe) {
  Model model{.head = std::make_unique<SquaredError>()};
  model.layers.push_back(make_dense(recipe, "in", 2, 16));
  model.layers.push_back(make_feed_forward(recipe, "hidden", 16, 64));
  model.layers.push_back(make_dense(recipe, "out", 16, 1));
  return model;
}

}  // namespace

int main(int argc, char** argv) {
  const auto train = [&](World& world) {
    Config config{.data = {.seq_len = 1},
                  .train = {.steps = 400, .global_batch = 64, .micro_batch = 16, .device = DeviceKind::cpu},
                  .optimizer = {.lr = 0.03, .weight_decay = 0, .schedule = DecayKind::cosine, .warmup_steps = 20}};
    apply_overrides(config, {argv + 1, argv + argc});
    Engine engine(config, {.model = make_regressor, .feature_width = 2, .label_width = 1}, world);

    std::mt19937 random(1);  // all ranks pass the same batch, and each replica takes its part
    while (engine.steps_done() < config.train.steps) {
      Batch batch;
      while (std::ssize(batch.labels) < config.train.global_batch) {
        const float x = std::uniform_real_distribution<float>(-3, 3)(random);
        batch.features.insert(batch.features.end(), {x, 1});  // a layer norm would lose the size of x alone
        batch.labels.push_back(std::sin(x));
      }
      engine.step(batch);
    }
    const float sine = engine.forward({.features = {1, 1}}).front();
    if (world.rank() == 0) std::cout << "sin 1 is about " << sine << '\n';
    return 0;
  };
  return run_as_rank(train, [](std::string_view error) { std::cerr << error << '\n'; });
}
