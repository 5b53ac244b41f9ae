#include <cmath>

#include <gtest/gtest.h>

#include "braid/comm/local/transport.h"
#include "braid/kernels/cpu/device.h"
#include "braid/memory/unit.h"
#include "braid/models/models.h"

namespace braid {
namespace {

/// The gradient of one GPT-2 block's parameters, for a fixed input.
std::vector<float> block_gradient(bool defer) {
  const auto device = cpu::make_device({.late_seed = 1});
  Arena arena(*device, 1 << 20);
  const auto transport = make_solo_transport();
  Channel alone(*device, *transport, {"alone", {0}});
  const auto rule = make_sgd(0);
  const Model model = make_gpt2({.shape = {Architecture::gpt2, 8, 1, 2, 2, 4, 12, 16, 4}, .sequence = 4});
  Layer& block = *model.layers.at(1);
  Unit unit({device->operators(), arena, alone, *rule, {}, DType::f32}, block.parameters(), false);

  std::vector<float> pattern(unit.layout().size);
  for (size_t i = 0; i < pattern.size(); ++i) pattern[i] = std::sin(static_cast<float>(i * i % 101));
  std::vector<WeightGradient> deferred;
  const Pass pass{
      *device, arena, alone, DType::f32, {.sequences = 2, .length = 4}, Recompute::none, defer ? &deferred : nullptr};
  const Buffer x = pass.allocate(8);
  device->compute().upload(unit.master(), pattern.data());
  device->compute().upload(x, pattern.data());
  device->operators().zero(unit.gradient_shard());

  unit.lend_weights();
  unit.lend_gradient();
  Saved saved;
  block.backward(pass, block.forward(pass, x, saved), saved);
  EXPECT_EQ(deferred.size(), defer ? 6 : 0);
  for (const WeightGradient& work : deferred) work(device->operators());

  std::vector<float> gradient(pattern.size());
  device->compute().download(gradient.data(), unit.gradient_shard());
  device->compute().synchronize();
  return gradient;
}

TEST(Layer, DeferringTheWeightGradientChangesNoBit) {
  const std::vector<float> at_once = block_gradient(false);
  EXPECT_NE(at_once.front(), 0);
  EXPECT_EQ(block_gradient(true), at_once);
}

}  // namespace
}  // namespace braid
