#include "memory/optim/batch_size.h"
#include "tests/engine/runs.h"
#include "tests/parallel/sync/bowl.h"

namespace braid::test {
namespace {

TEST(Lamb, EveryLayoutGivesTheSameModel) {
  const std::string lamb =
      "optimizer.name=lamb optimizer.eps=1e-3 optimizer.weight_decay=0.1 optimizer.clip_norm=1 model.kv_heads=1 ";
  EXPECT_TRUE(matches(
      run(tiny(lamb + cube + "parallel.zero=2 parallel.offload=host parallel.sequence=true"), {late_devices(1)}),
      run(tiny(lamb))));
}

TEST(BatchRamp, RisesEvenlyAndCountsItsSteps) {
  for (const BatchSchedule ramp : {BatchSchedule{10, 3, 7}, {64, 1, 5}, {8, 8, 3}, {8, 4, 1}}) {
    std::vector<int64_t> changes;
    double samples = 0;
    for (int64_t step = 1; step < 12; ++step) {
      if (step == 1 || ramp.at(step) != ramp.at(step - 1)) changes.push_back(step);
      samples += static_cast<double>(ramp.at(step));
      EXPECT_DOUBLE_EQ(ramp.steps_for(samples), step);
    }
    EXPECT_EQ(ramp.changes(), changes);
    EXPECT_EQ(ramp.at(1), ramp.start);
    EXPECT_EQ(ramp.at(ramp.ramp_steps + 1), ramp.full);
  }
}

TEST(BatchRamp, TakesEachSampleOnceAtARateScaledToItsBatch) {
  for (const double power : {1.0, 0.5}) {
    const std::string settings =
        "train.global_batch=7 train.start_batch=2 train.ramp_steps=3 optimizer.warmup_steps=2 "
        "optimizer.reference_batch=4 optimizer.scaling=";
    on_ranks(2, [&](World& world) {
      Engine engine(bowl::config(2, settings + (power == 1 ? "linear" : "sqrt")), bowl::task(), world);
      bowl::Vector expected = bowl::weights_of(engine);
      int64_t sample = 0;
      for (const int64_t batch : {2, 4, 6, 7, 7}) {
        ASSERT_EQ(engine.next_batch_size(), batch);
        const double rate = (sample == 0 ? 0.05 : 0.1) * std::pow(static_cast<double>(batch) / 4, power);
        bowl::Vector mean(bowl::size);
        for (int64_t i = 0; i < batch; ++i) mean += bowl::point(sample++) / static_cast<double>(batch);
        expected -= rate * (expected - mean);
        const StepMetrics metrics = engine.step();
        EXPECT_DOUBLE_EQ(metrics.lr, rate);
        EXPECT_EQ(metrics.tokens, sample);
        ASSERT_LT(std::abs(bowl::weights_of(engine) - expected).max(), 1e-5);
      }
    });
  }
}

TEST(NoiseScale, RecoversTheKnownValue) {
  // At weights of zero each coordinate has a gradient of `centre`, and a variance of 1.
  Engine engine(
      bowl::config(1, "train.global_batch=32 train.micro_batch=4 optimizer.lr=0 train.noise_every=1 model.init_std=0"),
      bowl::task());
  engine.write_parameter("vector", std::vector<float>(bowl::vector.size()));
  for (int step = 1; step < 60; ++step) engine.step();
  EXPECT_NEAR(engine.step().noise_scale.value(), 1 / (bowl::centre * bowl::centre), 0.05 * 16);
}

class LargeBatches : public Runs {};

TEST_F(LargeBatches, TheRampAndTheNoiseScaleResumeExactlyInAnotherLayoutAndChangeNoWeight) {
  const std::string ramp =
      "train.reproducible=true train.global_batch=12 train.start_batch=3 train.ramp_steps=5 train.steps=7 ";
  const Outcome whole = train(config(ramp + "train.noise_every=2", "whole"));
  EXPECT_TRUE(whole.steps[5].noise_scale && !whole.steps[4].noise_scale);
  EXPECT_TRUE(contains(whole.log, {"gradient noise scale"}));
  EXPECT_EQ(whole.end, train(config(ramp, "unmeasured")).end);
  train(config(ramp + "train.noise_every=2 parallel.data=2 parallel.pipeline=2 parallel.zero=3"), 3);
  EXPECT_EQ(train(config(ramp + "train.noise_every=2 parallel.data=2")).end, whole.end);
  EXPECT_EQ(history(), history("whole"));
}

}  // namespace
}  // namespace braid::test
