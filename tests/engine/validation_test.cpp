// The baseline before a run's first step, and the best checkpoint.

#include <cmath>

#include "engine/checkpoint/history.h"
#include "io/json.h"
#include "tests/engine/runs.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

size_t occurrences(std::string_view text, std::string_view part) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != text.npos; at += part.size()) ++count;
  return count;
}

using Baseline = Runs;

TEST_F(Baseline, IsTheFirstWeightsLossAndChangesNoBitOfTraining) {
  for (const std::string layout : {"parallel.data=2 parallel.pipeline=2 parallel.zero=2 train.precision=bf16",
                                   "parallel.data=3 sync.period=2 sync.delay=1"}) {
    fs::remove_all(folder_ / "run");
    Config plain = config(layout);
    plain.output.clear();
    const Outcome unscored = run(plain, {.must_agree = false});  // replicas that step alone differ
    const Outcome scored = run(config(layout + " data.validation=synthetic"), {.must_agree = false});
    EXPECT_TRUE(matches(scored, unscored, exactly)) << layout;
    EXPECT_EQ(occurrences(history(), "\n"), 8);
    EXPECT_EQ(occurrences(history(), "baseline_val_loss"), 1);
    EXPECT_TRUE(scored.steps.at(0).baseline_val_loss);
  }
  Engine engine(config("data.validation=synthetic", "written"));
  engine.write_parameter("model.norm.weight", std::vector<float>(16, 3));
  const double before = engine.evaluate();
  EXPECT_EQ(engine.step().baseline_val_loss, before);
}

TEST_F(Baseline, IsTakenOnceAndOutlivesAnyEarlyEnd) {
  const Config scored = config("data.validation=synthetic");
  const Outcome unbroken = train(config("data.validation=synthetic", "unbroken"));
  const double baseline = unbroken.steps.at(0).baseline_val_loss.value_or(0);
  EXPECT_TRUE(contains(unbroken.log, {fmt::format("validation before step 1: {:.4f}", baseline)}));

  Engine(scored).step();  // with nothing saved
  Engine(scored).save();  // before any step
  train(scored, 1);
  fs::resize_file(folder_ / "run/metrics.jsonl", 0);  // saved, but not recorded
  EXPECT_EQ(train(scored).log.find("validation before"), std::string::npos);
  EXPECT_EQ(history(), history("unbroken"));
  EXPECT_EQ(JsonField::load(folder_ / "run/summary.json")["baseline_val_loss"].number(), baseline);
  std::string events;
  for (const std::string& name : list_folder(folder_ / "run/tensorboard"))
    events += read_file(folder_ / "run/tensorboard" / name);
  EXPECT_EQ(occurrences(events, "validation/loss"), 2);

  const Outcome branch =
      train(config("data.validation=synthetic train.steps=9 checkpoint.from=" + (folder_ / "run").string(), "branch"));
  EXPECT_EQ(branch.steps.at(0).baseline_val_loss, unbroken.steps.back().val_loss);
}

/// Runs whose validation loss follows a script: the larger the last norm's weights, the worse a random model does.
class Best : public Runs {
 protected:
  Outcome play(const std::string& settings, std::vector<float> scales, int64_t last_step = -1) const {
    const auto drive = [&](Engine& engine) {
      while (!engine.finished()) {
        engine.write_parameter("model.norm.weight", std::vector<float>(16, scales.at(engine.steps_done())));
        engine.step();
      }
      if (last_step < 0) engine.train();
    };
    return run(config(fmt::format(
                   "optimizer.lr=0 model.layers=1 data.validation=synthetic train.eval_every=1 train.steps={} {}",
                   scales.size(), settings)),
               {.drive = drive, .stop_after = last_step, .keeps_weights = false});
  }

  JsonField best() const { return JsonField::load(folder_ / "run/summary.json")["best"]; }

  double loss_of(const std::string& checkpoint) const {
    return evaluate_model(
               load_inference_config(folder_ / "run" / checkpoint, {}, {"train.device=cpu", "train.threads=1"}))
        .loss;
  }
};

TEST_F(Best, IsSavedOutOfTurnAndDisplacesNoOther) {
  for (const std::string way : {"parallel.data=2 parallel.zero=1", "checkpoint.background=false",
                                "parallel.data=2 sync.period=2 sync.delay=1"}) {
    SCOPED_TRACE(way);
    fs::remove_all(folder_ / "run");
    const Outcome outcome = play(way + " checkpoint.every=3 checkpoint.keep=2", {9, 8, 7, 6, 5, 8, 4, 6, 7});
    EXPECT_EQ(checkpoints(), (Names{"step-6", "step-7", "step-9"}));
    EXPECT_EQ(best()["checkpoint"].text(), "checkpoints/step-7");
    EXPECT_EQ(best()["val_loss"].number(), outcome.steps.at(6).val_loss);
    EXPECT_NEAR(loss_of("checkpoints/step-7"), best()["val_loss"].number(), 1e-5);
    EXPECT_TRUE(contains(outcome.log, {"the best checkpoint is " + (folder_ / "run/checkpoints/step-7").string()}));
  }
}

TEST_F(Best, OutlivesRotationAndResumesUntilABetterOneIsCommitted) {
  const std::string settings = "checkpoint.every=2 checkpoint.keep=1";
  const std::vector<float> scales{9, 5, 6, 7, 5, 8, 9, 4};
  play(settings, scales, 4);
  EXPECT_EQ(checkpoints(), (Names{"step-2", "step-4"}));
  play(settings, scales, 7);
  EXPECT_EQ(checkpoints(), (Names{"step-2", "step-7"})) << "an equal loss is not a better one";
  play(settings, scales);
  EXPECT_EQ(checkpoints(), Names{"step-8"});
  EXPECT_EQ(best()["step"].integer(), 8);
}

TEST_F(Best, IsFoundAfterAKillBetweenItsSaveAndItsEvaluation) {
  play("checkpoint.keep=1", {9, 5, 7}, 2);
  fs::remove(folder_ / "run/checkpoints/step-2" / best_marker);
  fs::resize_file(folder_ / "run/metrics.jsonl", fs::file_size(folder_ / "run/metrics.jsonl") - 9);
  play("checkpoint.keep=1", {9, 5, 7});
  EXPECT_EQ(checkpoints(), (Names{"step-2", "step-3"}));
}

TEST_F(Best, IsNeverOneWithoutAFiniteLoss) {
  play("", {NAN, 9, NAN, 10});
  EXPECT_EQ(checkpoints(), (Names{"step-2", "step-4"}));
}

TEST_F(Best, OnOtherValidationDataStartsAgainAndLeavesTheFormerOne) {
  play("checkpoint.keep=1", {2, 6, 7, 8, 9}, 2);
  const Outcome later = play("checkpoint.keep=1 data.validation=" + data_.string(), {2, 6, 7, 8, 9});
  EXPECT_EQ(checkpoints(), (Names{"step-1", "step-3", "step-5"}));
  EXPECT_EQ(best()["step"].integer(), 3);
  EXPECT_TRUE(contains(later.log, {"step-1 was the best on other validation data"}));
}

TEST_F(Best, ThatAProgramSavesTooIsAnOrdinaryCheckpoint) {
  Engine engine(config("data.validation=" + data_.string() + " train.eval_every=1 train.steps=3"));
  engine.step();
  EXPECT_EQ(engine.best_checkpoint().value_or(BestCheckpoint{}).folder, folder_ / "run/checkpoints/step-1");
  engine.save();
  engine.train();
  EXPECT_EQ(checkpoints(), (Names{"step-1", "step-3"}));
}

TEST_F(Best, IsNotSavedIfEitherKeyIsOff) {
  play("checkpoint.keep_best=false", {5, 6});
  EXPECT_EQ(checkpoints(), Names{"step-2"});
  fs::remove_all(folder_ / "run");
  play("checkpoint.enabled=false", {5, 6});
  EXPECT_FALSE(is_present(folder_ / "run/checkpoints"));
  EXPECT_FALSE(best().present());
}

}  // namespace
}  // namespace braid::test
