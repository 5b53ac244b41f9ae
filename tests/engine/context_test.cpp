// Context parallelism, against one rank. Under plain SGD a weight's change is its raw gradient.

#include "engine/step/rehearsal.h"
#include "parallel/context/shares.h"
#include "tests/engine/runs.h"
#include "tests/support/own_model.h"

namespace braid::test {
namespace {

class Context : public Runs {
 protected:
  static void expect_like_one_rank(const std::string& settings, const Names& layouts, const RunOptions& options = {}) {
    const std::string common = "model.layers=2 train.global_batch=4 " + settings + " ";
    const Outcome one = run(tiny(common), options);
    for (const std::string& layout : layouts) EXPECT_TRUE(matches(run(tiny(common + layout), options), one)) << layout;
  }

  /// Documents of 1 to 17 tokens, packed into samples of 21.
  std::string packed() const {
    std::string lines;
    for (int length = 1; length <= 17; ++length)
      lines += fmt::format("{{\"text\": \"{}\"}}\n", text(length).substr(0, length + 1));
    return "model.vocab=256 data.seq_len=21 data.packing=documents data.train=" +
           folder_.write("a.jsonl", lines).string();
  }
};

TEST_F(Context, GradientsAreSummedOverTheGroupAtEveryZeroStage) {
  Names layouts{"parallel.context=3", "parallel.context=4",
                "parallel.context=2 parallel.data=2 parallel.zero=3 parallel.shard_size=2"};
  for (int stage = 0; stage < 4; ++stage) {
    for (const int data : {1, 2})
      layouts.push_back(fmt::format("parallel.context=2 parallel.data={} parallel.zero={}", data, stage));
  }
  expect_like_one_rank("data.validation=synthetic", layouts);
}

TEST_F(Context, AnyLengthKeepsEveryTarget) {
  for (const int length : {1, 2, 7})
    expect_like_one_rank(fmt::format("data.seq_len={} train.micro_batch=2", length), {"parallel.context=3"});
}

TEST_F(Context, DocumentsMayCrossTheEdgesOfRanks) {
  expect_like_one_rank(packed() + " train.micro_batch=2",
                       {"parallel.context=2", "parallel.context=4", "parallel.context=6"});
}

TEST_F(Context, ARankMayHaveNoTarget) {
  Batch batch;
  for (int token = 0; token < 4 * 16; ++token) {
    batch.inputs.push_back(token * token % 37);
    batch.targets.push_back(token % 16 > 10 + token / 16 ? token % 37 : -1);
  }
  expect_like_one_rank("", {"parallel.context=2", "parallel.context=3"},
                       {.drive = [&](Engine& engine) { engine.step(batch); }});
}

TEST_F(Context, HeadsAndTheirGroupsNeedNotDivide) {
  expect_like_one_rank("model.hidden=36 model.heads=9 model.kv_heads=3 data.seq_len=11",
                       {"parallel.context=2", "parallel.context=4", "parallel.context=3 parallel.tensor=2"});
  expect_like_one_rank("model.heads=2 model.kv_heads=1 data.seq_len=11 train.micro_batch=2",
                       {"parallel.context=3", "parallel.context=4", "parallel.context=3 parallel.tensor=2"});
}

TEST_F(Context, ComposesWithTheOtherAxesWhileStreamsRunLate) {
  const std::string two = "parallel.context=2 ";
  expect_like_one_rank(packed() + " model.layers=4 model.dropout=0.2 model.arch=qwen3 train.micro_batch=2",
                       {"parallel.context=3 parallel.tensor=2 parallel.sequence=true train.recompute=selective",
                        two + "parallel.pipeline=2 parallel.schedule=zbv parallel.zero=3 parallel.offload=host",
                        two + "parallel.pipeline=2 parallel.schedule=interleaved parallel.zero=2 train.recompute=full",
                        two + "parallel.pipeline=2 parallel.schedule=zero_bubble parallel.tensor=2 parallel.zero=1",
                        "parallel.context=5"},
                       {.make_device = late_devices(3)});
  expect_like_one_rank("model.arch=gpt2 model.kv_heads=4 model.dropout=0.2 data.seq_len=9",
                       {two + "parallel.pipeline=2"});
}

TEST_F(Context, ReproducibleBitsHoldAcrossDataAndPipelineDegrees) {
  const std::string settings = "model.layers=2 train.reproducible=true data.validation=synthetic parallel.context=3 ";
  const Outcome first = run(tiny(settings));
  for (const char* layout : {"parallel.data=2 parallel.zero=3", "parallel.pipeline=2"})
    EXPECT_TRUE(matches(run(tiny(settings + layout)), first, exactly)) << layout;
}

TEST_F(Context, ARunResumesAtAnotherDegree) {
  Outcome whole = train(config("", "whole"));
  train(config("parallel.context=3 parallel.zero=3"), 3);
  train(config("parallel.context=2 parallel.data=2 parallel.zero=1"), 5);
  whole.steps.erase(whole.steps.begin(), whole.steps.begin() + 5);
  EXPECT_TRUE(matches(train(config()), whole));
}

TEST_F(Context, ThePlannedPeakIsTheRealOne) {
  const Config config = tiny(packed() + " model.heads=2 model.kv_heads=1 parallel.context=3 parallel.zero=3");
  for (const RankUsage& rank : run(config).ranks)
    EXPECT_EQ(rank.memory.at_peak, Rehearsal(Job(config, std::nullopt), rank.rank, {}).plan_memory().at_peak);
}

TEST_F(Context, AProgramsOwnModelTrainsAndPredictsOrIsRefused) {
  const auto drive = [](Engine& engine) {
    engine.train();
    std::vector<float> predictions = engine.forward(batch_of(*noise_samples(false), 2, false));
    engine.write_parameter("in.bias", std::span(predictions).last(6));  // so that the weights show them
  };
  const RunOptions options{.drive = drive, .task = classifier_task(/*tokenwise=*/true)};
  EXPECT_TRUE(matches(run(bare("parallel.context=3 train.micro_batch=2"), options), run(bare(), options)));
  EXPECT_TRUE(throws<ConfigError>([] { Job(bare("parallel.context=2"), 2, {.task = regression_task()}); },
                                  {"parallel.context", "allows_context()"}));
}

TEST_F(Context, SlowLinksLieOnlyBetweenWholeSequences) {
  const std::string settings = "model.layers=2 parallel.data=2 sync.period=2 ";
  const RunOptions apart{.must_agree = false};
  EXPECT_TRUE(matches(run(tiny(settings + "parallel.context=2 parallel.zero=1 parallel.shard_size=2"), apart),
                      run(tiny(settings), apart)));
  EXPECT_TRUE(
      throws<ConfigError>([&] { Engine::check(tiny(settings + "parallel.context=2")); }, {"parallel.shard_size"}));
}

TEST(ContextShares, BeyondTheHeadsAllRanksHaveTheSameCausalWork) {
  const std::vector<AttentionShape> heads{{.heads = 8, .kv_heads = 2, .head_size = 4}};
  for (const int ranks : {8, 12, 16, 9}) {
    const int64_t length = 48 * ranks;
    for (const ContextShare& share : share_attention(heads, length, ranks)) {
      int64_t scores = 0;
      for (const Range run : share.queries) scores += (run.begin + run.end + 1) * run.size() / 2;
      EXPECT_EQ(scores * share.outputs.size() / 4, 8 * length * (length + 1) / 2 / ranks) << ranks;
    }
  }
}

}  // namespace
}  // namespace braid::test
