#include <braid/core/error.h>
#include <braid/models/models.h>
#include "tests/support/errors.h"

namespace braid {
namespace {

ModelShape resolve(const ModelConfig& model, const std::optional<ModelShape>& stored = {}, int64_t seq_len = 32) {
  return resolve_shape({.model = model, .data = {.seq_len = seq_len}}, stored);
}

testing::AssertionResult refused(const ModelConfig& model, std::initializer_list<std::string_view> parts) {
  return test::throws<ConfigError>([&] { resolve(model); }, parts);
}

TEST(ResolveShape, FillsInEachFamilysDefaults) {
  ModelShape shape{
      .hidden = 64, .layers = 2, .heads = 4, .kv_heads = 4, .head_size = 16, .ffn = 176, .vocab = 256, .positions = 32};
  EXPECT_EQ(resolve({.hidden = 64, .layers = 2, .heads = 4}), shape);
  shape.arch = "gpt2";
  shape.ffn = 256;
  shape.tie_embeddings = true;
  EXPECT_EQ(resolve({.arch = "gpt2", .hidden = 64, .layers = 2, .heads = 4}), shape);
}

TEST(ResolveShape, GivesTheWidthsOfPublishedLlamas) {
  EXPECT_EQ(resolve({.hidden = 4096, .layers = 32, .heads = 32}).ffn, 11008);
  EXPECT_EQ(resolve({.hidden = 5120, .layers = 40, .heads = 40}).ffn, 13824);
}

TEST(ResolveShape, RefusesImpossibleShapes) {
  EXPECT_TRUE(refused({.hidden = 64, .heads = 4}, {"model.layers is missing", "model.from"}));
  EXPECT_TRUE(refused({.hidden = 64, .layers = 1, .heads = 5}, {"model.heads (5)", "model.hidden (64)"}));
  EXPECT_TRUE(refused({.hidden = 64, .layers = 1, .heads = 4, .kv_heads = 3}, {"model.kv_heads (3)", "divide"}));
  EXPECT_TRUE(refused({.hidden = 12, .layers = 1, .heads = 4}, {"head size of 3", "even"}));
  EXPECT_EQ(resolve({.arch = "gpt2", .hidden = 12, .layers = 1, .heads = 4}).head_size, 3);
  EXPECT_TRUE(refused({.arch = "gpt2", .hidden = 64, .layers = 1, .heads = 4, .kv_heads = 2}, {"must equal"}));
  EXPECT_TRUE(refused({.arch = "gpt2", .hidden = 64, .layers = 1, .heads = 4, .rope_theta = 5}, {"model.rope_theta"}));
}

TEST(ResolveShape, RefusesAnUnknownFamilyWithTheNamesThatExist) {
  const ModelShape stored = resolve({.hidden = 8, .layers = 1, .heads = 2});
  EXPECT_TRUE(refused({.arch = "bert"}, {"model.arch", "bert", "llama, gpt2, qwen2"}));
  EXPECT_TRUE(test::throws<ConfigError>([&] { resolve({.arch = "bert"}, stored); }, {"model.arch", "llama, gpt2"}));
  EXPECT_TRUE(test::throws<ConfigError>([] { make_model({.shape = {.arch = "bert", .layers = 1}}); }, {"llama, gpt2"}));
  EXPECT_EQ(parse_config("model: {arch: GPT2}", "run.yaml").model.arch, "gpt2");
}

TEST(ResolveShape, KeysMustAgreeWithAStoredModel) {
  const ModelShape stored = resolve({.hidden = 64, .layers = 2, .heads = 4, .vocab = 1000});
  EXPECT_EQ(resolve({.from = "/model", .hidden = 64}, stored), stored);
  EXPECT_TRUE(test::throws<ConfigError>([&] { resolve({.from = "/model", .vocab = 256}, stored); },
                                        {"model.vocab is 256", "/model has 1000"}));
  EXPECT_TRUE(test::throws<ConfigError>([&] { resolve({.arch = "gpt2"}, stored); }, {"model.arch is gpt2", "llama"}));
}

TEST(ResolveShape, OnlyGpt2LimitsTheSequence) {
  const ModelShape learned = resolve({.arch = "gpt2", .hidden = 8, .layers = 1, .heads = 2});
  EXPECT_EQ(resolve({}, learned, 31).positions, 32);
  EXPECT_TRUE(test::throws<ConfigError>([&] { resolve({}, learned, 33); }, {"data.seq_len (33)", "32 positions"}));
  EXPECT_NO_THROW(resolve({}, resolve({.hidden = 8, .layers = 1, .heads = 2}), 33));
}

TEST(ResolveShape, ChecksHeadSizeAndRopeScaling) {
  const ModelConfig plain{.hidden = 64, .layers = 1, .heads = 4};
  const auto with = [&](const char* arch, std::optional<int64_t> head_size, RopeScalingConfig scaling = {}) {
    ModelConfig model = plain;
    model.arch = arch;
    model.head_size = head_size;
    model.rope_scaling = scaling;
    return model;
  };
  EXPECT_EQ(resolve(with("qwen3", 6)).head_size, 6);
  EXPECT_EQ(resolve(with("llama", {}, {8})).rope_scaling, (RopeScaling{8, 1, 4, 8192}));
  EXPECT_TRUE(refused(with("qwen3", 7), {"model.head_size", "even"}));
  EXPECT_TRUE(refused(with("qwen3", 1 << 24), {"model.head_size", "wider"}));
  EXPECT_TRUE(refused(with("gpt2", 6), {"model.head_size (6)", "gpt2"}));
  EXPECT_TRUE(refused(with("gpt2", {}, {8}), {"model.rope_scaling.factor", "gpt2"}));
  EXPECT_TRUE(refused(with("llama", {}, {{}, 2}), {"model.rope_scaling.factor is missing"}));
  EXPECT_TRUE(refused(with("llama", {}, {8, 4}), {"high_freq_factor (4)", "above"}));
  EXPECT_EQ(resolve(with("llama", 16), resolve(plain)), resolve(plain));
  EXPECT_TRUE(
      test::throws<ConfigError>([&] { resolve(with("llama", {}, {8}), resolve(plain)); }, {"factor is 8", "has none"}));
}

TEST(ResolveShape, ASequenceMustFitIntoTheSlidingWindow) {
  ModelShape stored = resolve({.arch = "mistral", .hidden = 8, .layers = 1, .heads = 2});
  stored.window = SlidingWindow{16};
  EXPECT_EQ(resolve({}, stored, 16), stored);
  EXPECT_TRUE(
      test::throws<ConfigError>([&] { resolve({}, stored, 17); }, {"data.seq_len (17)", "sliding_window", "to 16"}));
}

TEST(WriteShape, ResolvesToTheSameShape) {
  for (const ModelShape& shape :
       {resolve({.hidden = 8, .layers = 3, .heads = 2, .kv_heads = 1, .ffn = 7, .vocab = 9, .rope_theta = 5}),
        resolve({.arch = "qwen3", .hidden = 8, .layers = 1, .heads = 2, .head_size = 6, .rope_scaling = {8, 2, 3, 64}}),
        resolve({.arch = "gpt2", .hidden = 8, .layers = 1, .heads = 2, .tie_embeddings = false, .norm_eps = 0.5})}) {
    ModelConfig model;
    write_shape(model, shape);
    EXPECT_EQ(resolve(model), shape);
    EXPECT_EQ(resolve(model, shape), shape);
  }
}

}  // namespace
}  // namespace braid
