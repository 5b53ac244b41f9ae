#include <cmath>

#include <braid/core/text.h>
#include <braid/scaling/scaling.h>
#include "io/json.h"
#include "tests/tools/cli/programs.h"

namespace braid::test {
namespace {

/// Folders of runs whose loss is 1.5 + 20 / tokens^0.25, at 128 tokens a step.
class FitCommand : public testing::Test {
 protected:
  struct Run {
    int steps = 0;
    int done = steps;
    std::string data = "validation: 0.1";
    double last_factor = 1;  ///< On the last tenth of the losses.
  };

  void add(const Run& run) {
    const std::string name = fmt::format("run{}", runs_.size());
    folder_.write(name + "/config.yaml",
                  fmt::format("model: {{hidden: 16, layers: 1, heads: 2, ffn: 32, vocab: 256}}\n"
                              "data: {{train: /text.txt, seq_len: 32, {}}}\ntrain: {{steps: {}, global_batch: 4}}\n",
                              run.data, run.steps));
    std::string lines;
    for (int step = 1; step <= run.done; ++step) {
      const double loss = law(128.0 * step) * (step > 0.9 * run.done ? run.last_factor : 1);
      const bool evaluated = step == run.steps && run.data.starts_with("validation");
      lines += fmt::format(R"({{"step":{},"loss":{},"grad_norm":1,"lr":1,"step_s":1,"tokens_per_s":1{}}})"
                           "\n",
                           step, std::isnan(loss) ? "null" : fmt::format("{}", loss),
                           evaluated ? fmt::format(R"(,"val_loss":{})", law(128.0 * step)) : "");
    }
    runs_.push_back(folder_.write(name + "/metrics.jsonl", lines).parent_path());
  }
  void add_four() {
    for (const int steps : {50, 100, 200, 400}) add({steps});
  }
  static double law(double tokens) { return 1.5 + 20 / std::pow(tokens, 0.25); }

  /// What it prints, to either stream.
  std::string fit(const Words& flags, int status) const {
    Process process(Words{"braid", "fit"} + runs_ + flags);
    EXPECT_EQ(process.wait(), status);
    return process.output() + process.errors();
  }

  TemporaryFolder folder_;
  Words runs_;
};

TEST_F(FitCommand, PrintsTheLawAndAForecast) {
  add_four();
  runs_.push_back(runs_.front());
  EXPECT_TRUE(contains(fit({"--loss", "2"}, 0),
                       {"validation loss = 1.5 + ", "/ tokens^0.25", "2.56M", "a factor of 50 outside the runs"}));

  const JsonField json = JsonField::parse(fit({"--tokens", "0.2M", "--json"}, 0), "output");
  ASSERT_EQ(json["runs"].items().size(), 4);
  EXPECT_EQ(json["runs"].items()[0]["tokens"].integer(), 50 * 128);
  EXPECT_EQ(json["runs"].items()[0]["parameters"].integer(), 2 * 256 * 16 + 4 * 16 * 16 + 3 * 16 * 32 + 3 * 16);
  EXPECT_NEAR(json["tokens"]["exponent"]["value"].number(), 0.25, 1e-4);
  EXPECT_NEAR(json["forecast"]["loss"]["value"].number(), law(2e5), 1e-4);
  EXPECT_TRUE(json["parameters"].missing());

  EXPECT_TRUE(contains(fit({"--loss", "1.4"}, 2), {"out of reach", "floor"}));
  EXPECT_TRUE(contains(fit({"--tokens", "1,5B"}, 2), {"--tokens", "not a number"}));
}

TEST_F(FitCommand, NamesTheRunsThatItLeavesOut) {
  add({.steps = 100, .done = 60});
  add({.steps = 100, .last_factor = 2});
  add({.steps = 100, .last_factor = NAN});
  const std::initializer_list<std::string_view> reasons{"run0: it is unfinished, at step 60", "run1: it diverged, from",
                                                        "run2: it diverged, and its loss is not finite"};
  EXPECT_TRUE(contains(fit({}, 2), reasons));
  add_four();
  EXPECT_TRUE(contains(fit({}, 0), reasons));
}

TEST_F(FitCommand, RefusesRunsOnDifferentData) {
  add_four();
  add({.steps = 800, .data = "validation: 0.1, tokenizer: /other.json"});
  EXPECT_TRUE(contains(fit({}, 2), {"different data", "data.tokenizer", "run0", "other.json", "run4"}));
}

TEST_F(FitCommand, FallsBackOnTheTrainingLoss) {
  for (const int steps : {200, 400, 800, 1600}) add({.steps = steps, .data = "shuffle: true"});
  const ScalingFit fit = fit_scaling_law(read_scaling_runs({runs_.begin(), runs_.end()}));
  EXPECT_FALSE(fit.runs.validation);
  EXPECT_NEAR(fit.law.exponents[1], 0.25, 0.01);
}

TEST_F(FitCommand, ReadsARealRunWhoseBatchRamps) {
  const std::string run = folder_ / "real";
  Process training({"braid", "train", source_path("tests/fixtures/tiny.yaml"), "train.device=cpu", "output=" + run,
                    "train.start_batch=4", "train.ramp_steps=1"});
  ASSERT_EQ(training.wait(), 0) << training.errors();
  const ScalingRuns runs = read_scaling_runs({run});
  ASSERT_EQ(runs.points.size(), 1);
  EXPECT_EQ(runs.points[0].size[1], (4 + 8) * 16);
  EXPECT_TRUE(contains(training.output(), {format_count(runs.points[0].size[0]) + " parameters"}));
}

}  // namespace
}  // namespace braid::test
