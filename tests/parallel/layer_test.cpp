#include <algorithm>
#include <cmath>
#include <numeric>

#include <gtest/gtest.h>

#include <braid/models/models.h>
#include "comm/local.h"
#include "kernels/cpu/device.h"
#include "memory/zero/unit.h"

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

constexpr int embedding = 0;
constexpr int block = 1;

/// One layer of a GPT-2 with dropout, and fixed weights and output gradient.
Results run_layer(int index, const Values& input, bool defer, int64_t tile = 0) {
  const auto device = cpu::make_device({.late_seed = 1});
  Stream& stream = device->compute();
  Arena arena(*device, 1 << 20);
  ShardStore store(*device, arena, nullptr);
  const auto transport = make_solo_transport();
  Channel alone(*device, *transport, {"alone", {0}});
  const auto rule = make_rule({});
  const Model model = make_gpt2({.shape = {"gpt2", 8, 1, 2, 2, 4, 12, 16, 4}, .sequence = 4, .dropout_rate = 0.4});
  Layer& layer = *model.layers.at(index);
  Unit unit({device->operators(), arena, store, alone, rule.get(), {}, DType::f32}, layer.parameters(), false);

  const std::vector<int32_t> id_values{0, 1, 2, 3, 3, 2, 0, 1};
  const Buffer ids = arena.allocate(Category::buffers, DType::i32, 1, 8);
  stream.upload(ids, id_values.data());
  const MicroBatch batch{.sequences = 2, .length = 4, .inputs = ids, .positions = ids};

  std::vector<WeightGradient> deferred;
  const Pass pass{*device, arena, alone, {.feed_forward_tile = tile}, batch, 1, defer ? &deferred : nullptr};
  const Values weights = pattern(unit.layout().size, 0);
  const Values output_gradient = pattern(activation_count, 1);
  const Buffer x = pass.allocate(8);
  const Buffer dy = pass.allocate(8);
  stream.upload(unit.master().values, weights.data());
  stream.upload(x, input.data());
  stream.upload(dy, output_gradient.data());
  device->operators().zero(unit.gradient().shard().values);

  unit.bind_weights();
  unit.gradient().bind();
  Saved saved;
  const Buffer y = layer.forward(pass, x, saved);
  const Buffer dx = layer.backward(pass, dy, saved);
  const int64_t tiles = tile == 0 ? 1 : ceil_div(batch.tokens(), tile);
  EXPECT_EQ(deferred.size(), defer ? 3 + 3 * tiles : 0);
  for (const WeightGradient& work : deferred) work(device->operators());

  Results results{Values(activation_count), Values(activation_count), Values(weights.size())};
  stream.download(results.output.data(), y);
  if (!dx.empty()) stream.download(results.input_gradient.data(), dx);
  stream.download(results.weight_gradient.data(), unit.gradient().shard().values);
  stream.synchronize();
  return results;
}

TEST(Layer, DeferringTheWeightGradientChangesNoBit) {
  const Values input = pattern(activation_count, 2);
  const Values at_once = run_layer(block, input, false).weight_gradient;
  EXPECT_NE(at_once.front(), 0);
  EXPECT_EQ(run_layer(block, input, true).weight_gradient, at_once);
}

TEST(Layer, TilesMayDeferTheirWeightGradientsToo) {
  const Values input = pattern(activation_count, 2);
  const Values whole = run_layer(block, input, false).weight_gradient;
  const Values tiled = run_layer(block, input, true, 3).weight_gradient;
  EXPECT_EQ(tiled, run_layer(block, input, false, 3).weight_gradient);
  for (size_t i = 0; i < whole.size(); ++i) EXPECT_NEAR(tiled[i], whole[i], 1e-5) << i;
}

TEST(Layer, TheGradientThroughDropoutMatchesFiniteDifferences) {
  const Values input = pattern(activation_count, 2);
  const Values gradient = run_layer(block, input, false).input_gradient;
  constexpr float step = 1e-2;
  for (size_t i = 0; i < activation_count; ++i) {
    const auto objective = [&](float shift) {
      Values moved = input;
      moved[i] += shift;
      const Values output = run_layer(block, moved, false).output;
      return std::inner_product(output.begin(), output.end(), pattern(activation_count, 1).begin(), 0.0);
    };
    EXPECT_NEAR((objective(step) - objective(-step)) / (2 * step), gradient[i], 2e-3) << i;
  }
}

// Its output is linear in its weights, so both sides are the same sum.
TEST(Layer, TheEmbeddingsGradientTakesTheMaskOfItsForwardPass) {
  const auto [output, none, gradient] = run_layer(embedding, Values(activation_count), false);
  ASSERT_GT(std::ranges::count(output, 0), 10);
  EXPECT_NEAR(std::inner_product(gradient.begin(), gradient.end(), pattern(gradient.size(), 0).begin(), 0.0),
              std::inner_product(output.begin(), output.end(), pattern(activation_count, 1).begin(), 0.0), 1e-5);
}

/// The gradient of a head's input, [tokens, 8], with these weights of the tokens or with none.
Values head_input_gradient(int64_t tokens, const Values& token_weights) {
  const auto device = cpu::make_device({.late_seed = 1});
  Stream& stream = device->compute();
  Arena arena(*device, 1 << 20);
  const auto transport = make_solo_transport();
  Channel alone(*device, *transport, {"alone", {0}});
  ShardStore store(*device, arena, nullptr);
  const auto rule = make_rule({});
  const Model model = make_llama({.shape = {"llama", 8, 1, 2, 2, 4, 12, 16}, .sequence = tokens});
  Unit unit({device->operators(), arena, store, alone, rule.get(), {}, DType::f32}, model.head->parameters(), false);

  const Values parameters = pattern(unit.layout().size, 0);
  Values values = pattern(tokens * 8, 1);
  const Buffer x = arena.allocate(Category::buffers, DType::f32, tokens, 8);
  const Buffer targets = arena.allocate(Category::buffers, DType::i32, 1, tokens);
  const Buffer weights = arena.allocate(Category::buffers, DType::f32, 1, tokens);
  const Buffer total = arena.allocate(Category::buffers, DType::f64, 1, 1);
  stream.upload(unit.master().values, parameters.data());
  stream.upload(x, values.data());
  for (const Buffer& buffer : {targets, total}) device->operators().zero(buffer);
  MicroBatch batch{.sequences = 1, .length = tokens, .targets = targets};
  if (!token_weights.empty()) {
    stream.upload(weights, token_weights.data());
    batch.weights = weights;
  }

  unit.bind_weights();
  unit.gradient().bind();
  const Buffer dx = model.head->loss({*device, arena, alone, {}, batch, 1}, x, {total});
  stream.download(values.data(), dx);
  stream.synchronize();
  return values;
}

TEST(Head, ATokensWeightScalesItsGradientInEveryChunk) {
  const int64_t tokens = cpu::make_device()->traits().logit_rows + 10;
  Values weights(tokens);
  for (int64_t token = 0; token < tokens; ++token)
    weights[token] = Values{2, 0, -1, 0.5, 1, 4, -2}[token % 7];  // all exact
  Values expected = head_input_gradient(tokens, {});
  ASSERT_NE(expected.back(), 0);
  for (size_t i = 0; i < expected.size(); ++i) expected[i] *= weights[i / 8];
  EXPECT_EQ(head_input_gradient(tokens, weights), expected);
}

}  // namespace
}  // namespace braid
