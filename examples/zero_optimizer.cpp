// A model that the program writes by hand, trained with data parallelism and ZeRO: a network with one hidden layer
// learns y = sin(3x). Braid sees only its buffers.
//
//     braidrun --nproc-per-node 4 build/examples/zero_optimizer

#include <array>
#include <cmath>
#include <iostream>
#include <random>

#include <braid/braid.h>

namespace {

constexpr int hidden = 32;
constexpr int batch = 64;  // over all ranks
constexpr int steps = 300;

struct Values {
  std::array<float, hidden> in{}, bias{}, out{};
};

/// Returns the sample's part of the batch's mean squared error, and adds that part's gradient.
float learn(const Values& weights, Values& gradient, float x, float y) {
  std::array<float, hidden> activations{};
  float error = -y;
  for (int i = 0; i < hidden; ++i) {
    activations[i] = std::tanh(weights.in[i] * x + weights.bias[i]);
    error += weights.out[i] * activations[i];
  }
  const float dy = 2 * error / batch;
  for (int i = 0; i < hidden; ++i) {
    const float dz = dy * weights.out[i] * (1 - activations[i] * activations[i]);
    gradient.out[i] += dy * activations[i];
    gradient.in[i] += dz * x;
    gradient.bias[i] += dz;
  }
  return error * error / batch;
}

int train(braid::World& world) {
  std::mt19937 random(0);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Values weights;
  Values gradient;
  for (float& weight : weights.in) weight = 3 * uniform(random);
  for (float& bias : weights.bias) bias = uniform(random);

  const auto matrix = [](auto& values) { return braid::Tensor::matrix(values.data(), braid::DType::f32, hidden, 1); };
  const auto vector = [](auto& values) { return braid::Tensor::vector(values.data(), braid::DType::f32, hidden); };
  const braid::Bucket tensors{{"in", matrix(weights.in), matrix(gradient.in)},
                              {"bias", vector(weights.bias), vector(gradient.bias)},
                              {"out", matrix(weights.out), matrix(gradient.out)}};
  braid::Grid grid(world);
  braid::ShardedOptimizer optimizer(grid, {tensors}, {.zero = 2, .weight_decay = 0.01});

  double first = 0;
  double loss = 0;
  for (int step = 1; step <= steps; ++step) {
    gradient = {};
    loss = 0;
    for (int sample = 0; sample < batch; ++sample) {
      const float x = uniform(random);
      if (sample % world.size() == world.rank()) loss += learn(weights, gradient, x, std::sin(3 * x));
    }
    optimizer.accumulate();
    optimizer.step(/*rate=*/0.02);
    loss = grid.sum(loss);
    if (step == 1) first = loss;
  }
  if (world.rank() == 0) std::cout << "loss " << first << " in the first step, " << loss << " in the last\n";
  return loss < first / 10 ? 0 : 1;
}

}  // namespace

int main() {
  return braid::run_as_rank(train, [](std::string_view message) { std::cerr << message << '\n'; });
}
