// What acts between replicas, together with the other axes, checkpoints and failures.

#include <fstream>

#include "tests/engine/runs.h"
#include "tests/parallel/sync/bowl.h"
#include "tests/support/process.h"

namespace braid::test {
namespace {

const std::string exact_top_k = " sync.compression=topk sync.density=1 ";
const std::string exact_averaging = " sync.local=true ";

TEST(Sync, TopKAtDensityOneAndAveragingEveryStepEqualSynchronousTraining) {
  const std::string model = "model.kv_heads=1 train.steps=3 ";  // tied, and with a KV head on two tensor ranks
  const Outcome synchronous = run(tiny(model));
  for (const std::string& layout :
       {cube + "parallel.sequence=true",
        std::string("parallel.data=4 parallel.shard_size=2 parallel.zero=3 parallel.offload=host")}) {
    const std::string settings = model + layout;
    EXPECT_TRUE(matches(run(tiny(settings + exact_top_k), {late_devices(1)}), synchronous)) << layout;
    const Outcome averaged =
        run(tiny(settings + exact_averaging), {.make_device = late_devices(1), .must_agree = false});
    EXPECT_TRUE(matches(averaged, synchronous, {.grad_norm = INFINITY})) << layout;  // the norms are each replica's
  }
}

TEST(Sync, AllHoldersOfAWeightKeepTheSameBitsUnderLossyCompression) {
  for (const char* method : {"int8", "topk sync.density=0.05"}) {
    const Outcome outcome =
        run(tiny(cube + "model.kv_heads=1 model.ffn=7 train.steps=3 sync.compression=" + method), {late_devices(1)});
    EXPECT_NE(outcome.end, outcome.start);
  }
}

TEST(Sync, SendsLess) {
  const auto sent = [](const std::string& method) {
    return double(
        run(tiny("model.hidden=64 model.ffn=176 train.steps=1 train.global_batch=4 parallel.data=4 " + method),
            {.keeps_weights = false})
            .ranks[0]
            .bytes_sent);
  };
  const double dense = sent("");
  EXPECT_GT(dense / sent("sync.compression=bf16"), 1.9);
  EXPECT_GT(dense / sent("sync.compression=int8"), 3.5);
  EXPECT_GT(dense / sent("sync.compression=topk sync.density=0.001"), 100);
}

TEST(Sync, NoStepWaitsForAReplicaThatIsLessThanTheDelayBehind) {
  const TemporaryFolder folder;
  on_ranks(4, [&](World& world) {
    std::vector<StepMetrics> reported;
    Config config =
        tiny("parallel.data=2 parallel.tensor=2 sync.period=2 sync.delay=5 train.steps=12 optimizer.clip_norm=0.1");
    config.output = folder / "run";
    Engine engine(config, world, {.on_step = [&](const StepMetrics& metrics) { reported.push_back(metrics); }});
    if (world.rank() >= 2) {
      ASSERT_TRUE(eventually([&] { return is_present(folder / "ahead"); }));
    }
    while (engine.steps_done() < 6) engine.step();  // the first mean is due in step 7
    if (world.rank() == 0) std::ofstream(folder / "ahead").flush();
    EXPECT_TRUE(reported.empty());
    engine.train();
    ASSERT_EQ(reported.size(), 12);
    for (size_t i = 0; i < reported.size(); ++i) EXPECT_EQ(reported[i].step, i + 1);
  });
}

TEST(Sync, ANonFiniteGradientLeavesNoTraceInACodecAndStaysInItsReplicaUnderAveraging) {
  for (const std::string method : {"compression=int8", "compression=topk optimizer.momentum=0.9 optimizer.clip_norm=1",
                                   "compression=bf16", "delay=1"}) {
    on_ranks(2, [&](World& world) {
      const auto train = [&](bool spoilt) {
        std::vector<int64_t> skipped;
        Engine engine(bowl::config(2, "train.steps=4 sync." + method), bowl::task(), world,
                      {.on_step = [&](const StepMetrics& metrics) {
                        if (metrics.skipped) skipped.push_back(metrics.step);
                      }});
        engine.step();
        Batch batch{.features = {0, 0}, .labels = std::vector<float>(2 * bowl::size)};
        batch.labels.back() = INFINITY;
        if (spoilt) {
          EXPECT_EQ(engine.step(batch).skipped, world.rank() == 1 || method != "delay=1");
        }
        engine.step();
        engine.step();
        EXPECT_EQ(skipped, spoilt ? std::vector<int64_t>{2} : std::vector<int64_t>{});
        return bowl::weights_of(engine);
      };
      const double difference = std::abs(train(true) - train(false)).max();
      EXPECT_TRUE(method == "delay=1" ? 0 < difference && difference < 1 : difference == 0)
          << method << ": " << difference;
    });
  }
}

class SyncedRuns : public Runs {
 protected:
  Outcome train_apart(const std::string& settings, const std::string& output, int64_t stop_after = -1) const {
    return run(config("train.steps=10 " + settings, output), {.must_agree = false, .stop_after = stop_after});
  }
  std::string exported(const std::string& output) const {
    export_model(folder_ / output, folder_ / (output + "-model"));
    return read_file(folder_ / (output + "-model") / "model.safetensors");
  }
};

TEST_F(SyncedRuns, ResumeExactly) {
  int index = 0;
  for (const std::string settings :
       {"sync.compression=int8 parallel.data=2 parallel.tensor=2",
        "sync.compression=topk sync.warmup_steps=6 optimizer.name=sgd optimizer.momentum=0.9 parallel.data=2 "
        "parallel.pipeline=2",
        "sync.period=2 sync.delay=3 sync.outer_momentum=0.5 parallel.data=4 parallel.zero=2 parallel.shard_size=2 "
        "train.precision=bf16 data.validation=0.2 train.eval_every=4"}) {
    const std::string whole = "whole" + std::to_string(++index);
    const std::string broken = "broken" + std::to_string(index);
    train_apart(settings, whole);
    const size_t first = train_apart(settings, broken, 2).steps.size();
    EXPECT_TRUE(2 <= first && first < 10) << first;
    EXPECT_EQ(train_apart(settings, broken).log.find("another number of replicas"), std::string::npos);
    EXPECT_EQ(history(broken), history(whole)) << settings;
    EXPECT_TRUE(exported(broken) == exported(whole)) << settings;
  }
}

TEST_F(SyncedRuns, EvaluationAndCheckpointsHaveTheMeanFromWhichOtherReplicasGoOn) {
  const std::string settings = "sync.period=4 sync.delay=2 data.validation=0.2 ";
  const Outcome two = train_apart(settings + "parallel.data=2", "run");
  EXPECT_NEAR(evaluate_model(load_inference_config(folder_ / "run", "", {"train.device=cpu"})).loss,
              two.steps.back().val_loss.value(), 1e-6);
  const Weights mean = read_weights(folder_ / "run", config("", "other"));
  EXPECT_NE(two.end, mean);

  const Outcome three = run(config(settings + "parallel.data=3 train.steps=11"), {.must_agree = false});
  EXPECT_EQ(three.start, mean);
  EXPECT_TRUE(contains(three.log, {"another number of replicas", "mean weights"}));

  const Outcome split =
      run(config(settings + "parallel.data=3 parallel.pipeline=2 train.steps=12"), {.must_agree = false});
  EXPECT_EQ(split.start, three.end) << "as many replicas keep their own weights, however each is split";
}

TEST_F(SyncedRuns, CallsBetweenStepsAndFromOnStepLoseNoMetricsAndNoStop) {
  const Config settings = config("sync.period=2 sync.delay=3 parallel.data=2 train.steps=20");
  on_ranks(2, [&](World& world) {
    std::vector<int64_t> steps;
    std::optional<Engine> engine;
    const auto on_step = [&](const StepMetrics& metrics) {
      steps.push_back(metrics.step);
      if (metrics.step == 1) engine->save();
    };
    engine.emplace(settings, world,
                   EngineOptions{.on_step = on_step, .should_stop = [&] { return engine->steps_done() == 6; }});
    while (!engine->finished()) {
      if (engine->step().step > 5) engine->write_parameter("model.norm.weight", std::vector<float>(16, 1));
    }
    EXPECT_EQ(steps, (std::vector<int64_t>{1, 2, 3, 4, 5, 6, 7, 8}));
  });
  EXPECT_TRUE(contains(read_file(folder_ / "run/checkpoints/step-5/manifest.json"), {"\"updates\": 5"}));
}

TEST_F(SyncedRuns, ACodecOnOtherReplicasStartsEmptyAndSaysSo) {
  train_apart("sync.compression=int8 parallel.data=3", "run", 2);
  EXPECT_TRUE(contains(train(config("sync.compression=int8 parallel.data=2 train.steps=10")).log,
                       {"another number of replicas", "dropped"}));
}

TEST(Sync, WhatCannotWorkIsRefusedByName) {
  const auto refused = [](const char* settings, std::initializer_list<std::string_view> parts) {
    return throws<ConfigError>([&] { Engine::check(tiny(settings)); }, parts);
  };
  EXPECT_TRUE(refused("sync.delay=2", {"sync.delay", "one replica", "parallel.data"}));
  EXPECT_TRUE(
      refused("sync.compression=int8 parallel.data=2 parallel.zero=1", {"sync.compression", "parallel.shard_size"}));
  EXPECT_TRUE(refused("sync.period=2 parallel.data=2 train.micro_batch=8", {"sync.period", "nothing to step on"}));
  EXPECT_TRUE(refused("sync.period=2 sync.compression=int8", {"sync.compression", "sync.period"}));
  EXPECT_TRUE(refused("sync.density=0.5", {"sync.density", "topk"}));
  EXPECT_TRUE(refused("sync.compression=topk sync.density=2", {"sync.density", "at most 1"}));
  EXPECT_TRUE(refused("sync.local=false sync.delay=1", {"sync.local"}));
  EXPECT_TRUE(refused("sync.delay=1 checkpoint.background=true", {"checkpoint.background"}));
  EXPECT_TRUE(refused("sync.delay=1 train.reproducible=true", {"train.reproducible", "sync"}));
  EXPECT_TRUE(refused("sync.delay=1 train.noise_every=1", {"train.noise_every", "sync"}));
  EXPECT_TRUE(refused("optimizer.name=lamb train.reproducible=true", {"train.reproducible", "lamb"}));
  EXPECT_TRUE(throws<ConfigError>([] { choose_layout(tiny("parallel.auto=true sync.compression=int8")); },
                                  {"sync", "Give the layout"}));
  EXPECT_TRUE(refused("train.start_batch=2", {"train.start_batch", "train.ramp_steps"}));
  EXPECT_TRUE(refused("train.start_batch=9 train.ramp_steps=1", {"train.start_batch", "train.global_batch"}));
  EXPECT_TRUE(refused("optimizer.scaling=sqrt", {"optimizer.scaling", "optimizer.reference_batch"}));
}

}  // namespace
}  // namespace braid::test
