// The feed-forward layer in tiles, and activations that are offloaded to the host.

#include <fmt/core.h>

#include "engine/step/rehearsal.h"
#include "tests/support/errors.h"
#include "tests/support/training.h"

namespace braid::test {
namespace {

int64_t activations_at_peak(const MemoryUsage& usage) {
  return usage.at_peak[static_cast<size_t>(Category::activations)];
}

// GPT-2 has biases, which padding must not reach. No number of ranks or tiles divides the tokens.
TEST(Tiles, GiveTheSameGradientsAndDropoutMasksInEveryLayout) {
  const std::string job =
      "model.arch=gpt2 model.kv_heads=null model.layers=2 model.dropout=0.2 data.seq_len=13 train.global_batch=4 "
      "train.micro_batch=2 ";
  const Outcome whole = run(tiny(job));
  for (const char* layout :
       {"train.recompute=selective", "parallel.tensor=2 train.recompute=full",
        "parallel.tensor=3 parallel.sequence=true", "parallel.pipeline=2 parallel.schedule=zero_bubble",
        "parallel.context=2 parallel.tensor=2 parallel.sequence=true parallel.zero=3 train.recompute=full"}) {
    EXPECT_TRUE(matches(run(tiny(job + "train.feed_forward_tile=5 " + layout), {late_devices(1)}), whole)) << layout;
  }
  EXPECT_TRUE(matches(run(tiny(job + "train.feed_forward_tile=26")), whole, exactly));
}

TEST(Tiles, KeepAReproducibleRunsBitsAcrossLayouts) {
  const std::string job = "train.reproducible=true train.feed_forward_tile=6 ";
  const std::string layout =
      "parallel.data=2 parallel.pipeline=2 parallel.zero=3 train.recompute=full parallel.offload_activations=true";
  EXPECT_TRUE(matches(run(tiny(job + layout)), run(tiny(job)), exactly));
}

TEST(ActivationOffload, ChangesNoBitInAnySchedule) {
  uint64_t seed = 0;
  for (const char* schedule : {"gpipe", "1f1b", "interleaved", "zero_bubble", "zbv"}) {
    const std::string job = fmt::format(
        "model.layers=6 train.global_batch=4 train.recompute=full parallel.pipeline=2 parallel.schedule={} ", schedule);
    const Outcome outcome = run(tiny(job + "parallel.offload_activations=true"), {late_devices(++seed)});
    EXPECT_TRUE(matches(outcome, run(tiny(job)), exactly)) << schedule;
    for (const RankUsage& rank : outcome.ranks) EXPECT_GT(rank.memory.offloaded_activation_bytes, 0) << schedule;
  }
}

TEST(ActivationOffload, NeedsFullRecomputation) {
  EXPECT_TRUE(throws<ConfigError>([] { Engine::check(tiny("parallel.offload_activations=true")); },
                                  {"parallel.offload_activations", "train.recompute: full"}));
}

// A wide feed-forward layer, a large vocabulary or more layers would each show if anything kept them for all tokens.
TEST(AMillionTokens, TakeAFewLayerInputsOfTheDeviceWhateverTheModel) {
  constexpr int64_t input_bytes = (int64_t{1} << 20) * 256 * 2;
  const auto memory = [](const std::string& overrides) {
    const Job job(tiny("model.hidden=256 model.ffn=4096 model.vocab=100000 data.seq_len=1048576 train.global_batch=1 "
                       "train.precision=bf16 train.recompute=full " +
                       overrides),
                  std::nullopt);
    return Rehearsal(job, 0, {}).plan_memory();
  };
  const std::string aids = "train.feed_forward_tile=8192 parallel.offload_activations=true ";
  const MemoryUsage shallow = memory(aids + "model.layers=4");
  const MemoryUsage deep = memory(aids + "model.layers=24");
  EXPECT_EQ(activations_at_peak(deep), activations_at_peak(shallow));
  EXPECT_LT(activations_at_peak(deep), 16 * input_bytes);
  EXPECT_EQ(deep.offloaded_activation_bytes, 23 * input_bytes);  // the last layer's is needed at once
  EXPECT_GT(activations_at_peak(memory("model.layers=4")), 64 * input_bytes);
}

}  // namespace
}  // namespace braid::test
