#include <cmath>
#include <numeric>

#include <gtest/gtest.h>

#include "braid/comm/local/transport.h"
#include "braid/kernels/cpu/device.h"
#include "braid/memory/unit.h"
#include "braid/models/models.h"

namespace braid {
namespace {

using Values = std::vector<float>;

Values pattern(size_t count, int seed) {
  Values values(count);
  for (size_t i = 0; i < count; ++i) values[i] = 0.5F * std::sin(static_cast<float>((i + seed) * i % 101));
  return values;
}

struct Results {
  Values output;
  Values input_gradient;
  Values weight_gradient;
};

constexpr size_t activation_count = 64;

/// One GPT-2 block with dropout, and fixed weights and output gradient.
Results run_block(const Values& input, bool defer) {
  const auto device = cpu::make_device({.late_seed = 1});
  Stream& stream = device->compute();
  Arena arena(*device, 1 << 20);
  Depot depot(*device, arena, nullptr);
  const auto transport = make_solo_transport();
  Channel alone(*device, *transport, {"alone", {0}});
  const auto rule = make_sgd(0);
  const Model model =
      make_gpt2({.shape = {Architecture::gpt2, 8, 1, 2, 2, 4, 12, 16, 4}, .sequence = 4, .dropout_rate = 0.4});
  Layer& block = *model.layers.at(1);
  Unit unit({device->operators(), arena, depot, alone, *rule, {}, DType::f32}, block.parameters(), false);

  std::vector<WeightGradient> deferred;
  const Pass pass{*device, arena, alone, {}, {.sequences = 2, .length = 4}, 1, defer ? &deferred : nullptr};
  const Values weights = pattern(unit.layout().size, 0);
  const Values output_gradient = pattern(activation_count, 1);
  const Buffer x = pass.allocate(8);
  const Buffer dy = pass.allocate(8);
  stream.upload(unit.master().values, weights.data());
  stream.upload(x, input.data());
  stream.upload(dy, output_gradient.data());
  device->operators().zero(unit.gradient().shard().values);

  unit.lend_weights();
  unit.gradient().lend();
  Saved saved;
  const Buffer y = block.forward(pass, x, saved);
  const Buffer dx = block.backward(pass, dy, saved);
  EXPECT_EQ(deferred.size(), defer ? 6 : 0);
  for (const WeightGradient& work : deferred) work(device->operators());

  Results results{Values(activation_count), Values(activation_count), Values(weights.size())};
  stream.download(results.output.data(), y);
  stream.download(results.input_gradient.data(), dx);
  stream.download(results.weight_gradient.data(), unit.gradient().shard().values);
  stream.synchronize();
  return results;
}

TEST(Layer, DeferringTheWeightGradientChangesNoBit) {
  const Values input = pattern(activation_count, 2);
  const Values at_once = run_block(input, false).weight_gradient;
  EXPECT_NE(at_once.front(), 0);
  EXPECT_EQ(run_block(input, true).weight_gradient, at_once);
}

TEST(Layer, TheGradientThroughDropoutMatchesFiniteDifferences) {
  const Values input = pattern(activation_count, 2);
  const Values gradient = run_block(input, false).input_gradient;
  constexpr float step = 1e-2;
  for (size_t i = 0; i < activation_count; ++i) {
    const auto objective = [&](float shift) {
      Values moved = input;
      moved[i] += shift;
      const Values output = run_block(moved, false).output;
      return std::inner_product(output.begin(), output.end(), pattern(activation_count, 1).begin(), 0.0);
    };
    EXPECT_NEAR((objective(step) - objective(-step)) / (2 * step), gradient[i], 2e-3) << i;
  }
}

}  // namespace
}  // namespace braid
