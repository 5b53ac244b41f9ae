#include <cmath>

#include <fmt/core.h>

#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/training.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

TEST(Engine, WritesNothingWithoutAnOutput) {
  const TemporaryFolder folder;
  const Config config = tiny();
  on_ranks(1, [&](World&) {
    fs::current_path(folder.path());
    Engine engine(config);
    engine.train();
    EXPECT_EQ(engine.steps_done(), 2);
    EXPECT_TRUE(throws<ConfigError>([&] { engine.save(); }, {"output"}));
    EXPECT_TRUE(throws<ConfigError>([&] { engine.evaluate(); }, {"data.validation"}));
  });
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(Engine, CanBeMadeAgainOnOneWorld) {
  on_ranks(2, [](World& world) {
    const auto first_loss = [&](const char* layout) { return Engine(tiny(layout), world).step().loss; };
    const double loss = first_loss("parallel.data=2");
    EXPECT_NEAR(first_loss("parallel.tensor=2"), loss, 1e-5);
    EXPECT_NEAR(first_loss("parallel.pipeline=2"), loss, 1e-5);
  });
}

TEST(Engine, RefusesABadBatchAndGoesOn) {
  Engine engine(tiny("train.global_batch=1"));
  Batch batch{std::vector<int32_t>(16), std::vector<int32_t>(15)};
  EXPECT_TRUE(throws<DataError>([&] { engine.step(batch); }, {"15 targets", "seq_len 16"}));
  batch.targets.push_back(37);
  EXPECT_TRUE(throws<DataError>([&] { engine.step(batch); }, {"token 15", "target 37", "0 to 36"}));
  EXPECT_EQ(engine.step().step, 1);
}

TEST(Engine, AFailedLastEvaluationLosesNoTraining) {
  const TemporaryFolder folder;
  const fs::path text = folder.write("validation.txt", std::string(100, 'a'));
  Config config = tiny("model.vocab=256 data.validation=" + text.string());
  config.output = folder / "run";
  Engine engine(config);
  engine.step();  // past the baseline
  fs::resize_file(text, 10);
  EXPECT_THROW(engine.train(), DataError);
  EXPECT_TRUE(fs::exists(folder / "run/checkpoints/step-2"));
}

TEST(Engine, RefusesImpossibleLayoutsWithTheRemedy) {
  const auto check = [](const char* layout) { return [=] { Engine::check(tiny(layout)); }; };
  EXPECT_TRUE(throws<ConfigError>(check("parallel.tensor=5"), {"parallel.tensor", "only 4 query heads", "at most 4."}));
  EXPECT_TRUE(throws<ConfigError>(check("parallel.tensor=2 model.ffn=1"), {"1 feed-forward", "at most 1."}));
  EXPECT_TRUE(throws<ConfigError>(check("parallel.pipeline=5"), {"parallel.pipeline", "4 layers"}));
  EXPECT_TRUE(throws<ConfigError>(check("parallel.pipeline=3 parallel.schedule=zbv"), {"pipeline 3 × chunks 2"}));
  EXPECT_TRUE(
      throws<ConfigError>(check("parallel.data=4 parallel.shard_size=3"), {"parallel.shard_size", "degree, 4"}));
  EXPECT_TRUE(throws<ConfigError>(check("parallel.chunks=2"), {"parallel.chunks", "takes 1", "interleaved"}));
  EXPECT_TRUE(throws<ConfigError>(check("parallel.layers_per_stage=4"), {"parallel.layers_per_stage", "a list"}));
  EXPECT_TRUE(throws<ConfigError>(check("parallel.layers_per_stage=[2,2]"), {"has 2 numbers", "pipeline 1"}));
  EXPECT_TRUE(throws<ConfigError>(check("parallel.layers_per_stage=[5]"), {"adds up to 5", "4 layers"}));
  EXPECT_TRUE(throws<ConfigError>(check("parallel.pipeline=3 parallel.layers_per_stage=[2,0,2]"), {"empty"}));
  EXPECT_TRUE(throws<ConfigError>([] { Engine(tiny("parallel.data=3 parallel.tensor=2")); },
                                  {"data 3 × tensor 2 × pipeline 1", "needs 6", "has 1"}));
}

TEST(Engine, RanksWithDifferentConfigurationsStopBeforeStepOne) {
  on_ranks(2, [](World& world) {
    const Config config = tiny(world.rank() == 0 ? "train.seed=1" : "train.seed=2");
    EXPECT_TRUE(throws<ConfigError>([&] { Engine(config, world); }, {"rank 0 has `seed: 1`", "rank 1 has `seed: 2`"}));
  });
}

TEST(Engine, TheSeedDecidesTheWeights) {
  const Weights weights = run(tiny("model.hidden=64 train.steps=1")).start;
  EXPECT_NE(weights, run(tiny("model.hidden=64 train.steps=1 train.seed=1")).start);
  const std::vector<float>& query = weights.at("model.layers.0.self_attn.q_proj.weight");
  EXPECT_NE(query, weights.at("model.layers.1.self_attn.q_proj.weight"));
  double squares = 0;
  for (const float value : query) squares += value * value;
  EXPECT_NEAR(std::sqrt(squares / static_cast<double>(query.size())), 0.2, 0.01);
}

TEST(Engine, StartsFromARunInAnotherLayout) {
  const TemporaryFolder folder;
  Config first = tiny(cube + "parallel.zero=3");
  first.output = folder.path();
  const Weights trained = run(first).end;
  const Outcome second =
      run(tiny("parallel.data=3 parallel.zero=1 optimizer.lr=0 model.from=" + folder.path().string()));
  EXPECT_TRUE(second.start == trained);
  EXPECT_TRUE(second.end == trained) << "a step at rate 0 must keep what was loaded";
}

TEST(Engine, TextIsNotFedAsBytesToAModelWithATokenizer) {
  const TemporaryFolder folder;
  Config config = tiny("model.vocab=256");
  config.output = folder / "run";
  run(config);
  export_model(config.output, folder / "model");
  folder.write("model/tokenizer.model", "{}");
  const std::string settings = "model.vocab=256 model.from=" + (folder / "model").string() +
                               " data.train=" + folder.write("text.txt", std::string(100, 'a')).string();
  EXPECT_TRUE(throws<ConfigError>([&] { Engine::check(tiny(settings)); }, {"data.train", "data.tokenizer", "bytes"}));
  EXPECT_EQ(Engine::check(tiny(settings + " data.tokenizer=bytes")), 1);
}

}  // namespace
}  // namespace braid::test
