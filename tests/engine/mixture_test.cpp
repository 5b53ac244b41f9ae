// A mixture's validation loss, its passes, and its place in each source when a branch mixes them anew.

#include <set>

#include "engine/checkpoint/manifest.h"
#include "io/json.h"
#include "tests/engine/runs.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

using Weighted = std::vector<std::pair<std::string, double>>;

class Mixtures : public Runs {
 protected:
  Mixtures() {
    uint32_t state = 1;
    for (const auto& [name, bytes] : {std::pair{"a", 41}, {"b", 57}, {"c", 25}, {"d", 33}}) {
      std::string letters;
      for (int i = 0; i < bytes; ++i) letters += static_cast<char>('a' + ((state = state * 1664525 + 1) >> 24) % 26);
      folder_.write(name, letters);
    }
  }

  /// A weight of 0 stands for none.
  void set(std::vector<std::string>& paths, std::vector<double>& weights, const Weighted& sources) const {
    paths.clear();
    for (const auto& [name, weight] : sources) {
      paths.push_back(folder_ / name);
      if (weight > 0) weights.push_back(weight);
    }
  }

  /// The weights never change and a step has one sample, so each loss tells which sample was read.
  Config reading(const Weighted& sources, int64_t steps, const std::string& output,
                 const std::string& trunk = "") const {
    Config mixed = config("model.dropout=0 model.layers=1 optimizer.lr=0 train.global_batch=1", output);
    set(mixed.data.train, mixed.data.train_weights, sources);
    mixed.train.steps = steps;
    if (output.empty()) mixed.output.clear();
    if (!trunk.empty()) mixed.checkpoint.from = folder_ / trunk;
    return mixed;
  }

  Score score(const Weighted& sources, const std::string& settings = "") const {
    Config scored = config("train.micro_batch=2 " + settings);
    scored.output.clear();
    set(scored.data.validation, scored.data.validation_weights, sources);
    return Engine(scored).evaluate_by_source();
  }

  using Losses = std::vector<double>;

  /// Trains up to that step, or to the end.
  Losses losses_of(const Config& config, int64_t last_step = -1) {
    Losses losses;
    log_.clear();
    Engine engine(config, {},
                  {.log = [&](std::string_view line) { log_ += fmt::format("{}\n", line); },
                   .on_step = [&](const StepMetrics& metrics) { losses.push_back(metrics.loss); }});
    if (last_step < 0) engine.train();
    while (engine.steps_done() < last_step) engine.step();
    if (last_step >= 0) engine.save();
    return losses;
  }

  /// Those of the samples of one source.
  Losses only(const std::string& name, Losses losses) {
    const Losses own = losses_of(reading({{name, 0}}, 7, ""));
    std::erase_if(losses, [&](double loss) { return std::ranges::count(own, loss) == 0; });
    return losses;
  }

  /// Checks that `read` has at least `least` samples of the source, and in the order of `unbroken`.
  void expect_order(const std::string& name, const Losses& read, const Losses& unbroken, size_t least) {
    const Losses own = only(name, read);
    Losses expected = only(name, unbroken);
    EXPECT_GE(own.size(), least) << name;
    expected.resize(own.size());
    EXPECT_EQ(own, expected) << name;
  }

  static void append(Losses& all, const Losses& more) { all.insert(all.end(), more.begin(), more.end()); }

  /// Takes out of a checkpoint what the first release did not write of its data.
  void make_first_release(const std::string& checkpoint) const {
    const fs::path file = folder_ / checkpoint / manifest_name;
    Manifest manifest = read_manifest(file);
    manifest.info.data = {manifest.info.data.samples};
    folder_.write(file, format_manifest(manifest));
  }

  const Weighted trunk_{{"a", 3}, {"b", 2}, {"c", 1}};
  std::string log_;
};

TEST_F(Mixtures, EachSourceIsScoredAsIfAloneAndTheTotalFollowsTheWeightsOrTheTokens) {
  const Score a = score({{"a", 0}});
  const Score c = score({{"c", 0}});
  EXPECT_TRUE(a.val_loss_by_source.empty());

  const Score weighted = score({{"a", 1}, {"c", 7}, {"a", 2}});
  EXPECT_EQ(weighted.val_loss_by_source, (LossBySource{{"a", a.loss}, {"a (2)", a.loss}, {"c", c.loss}}));
  EXPECT_DOUBLE_EQ(weighted.loss, 0.3 * a.loss + 0.7 * c.loss);

  folder_.write("one", "x");
  const Score listed = score({{"one", 0}, {"c", 0}, {"a", 0}});
  EXPECT_EQ(listed.val_loss_by_source, (LossBySource{{"a", a.loss}, {"c", c.loss}}));
  EXPECT_EQ(listed.tokens, 40 + 24);
  EXPECT_DOUBLE_EQ(listed.loss, (40 * a.loss + 24 * c.loss) / 64);
  EXPECT_TRUE(throws<DataError>([&] { score({{"a", 1}, {"one", 1}}); }, {"one has 1 token"}));
}

TEST_F(Mixtures, AFractionIsWeighedLikeTheTrainingDataInAnyLayoutAndIsReportedEverywhere) {
  const auto mixed = [&](const std::string& layout, const std::string& output) {
    Config fraction =
        config("data.validation=0.5 train.steps=2 train.reproducible=true train.micro_batch=2 " + layout, output);
    set(fraction.data.train, fraction.data.train_weights, {{"a", 3}, {"b", 1}});
    return train(fraction);
  };
  const Outcome alone = mixed("", "run");
  const StepMetrics& last = alone.steps.back();
  EXPECT_DOUBLE_EQ(last.val_loss.value_or(0),
                   0.75 * last.val_loss_by_source.at("a") + 0.25 * last.val_loss_by_source.at("b"));
  EXPECT_EQ(alone.steps.front().baseline_val_loss_by_source.size(), 2);
  mixed("parallel.data=3 parallel.pipeline=2 parallel.zero=3", "split");
  EXPECT_EQ(history("split"), history());

  // Of 8 samples, 6 come from the 2 that a has left, and 2 from the 3 of b.
  EXPECT_TRUE(
      contains(alone.log, {"a gives 75% of the samples, and makes 3.000 passes by step 2", "passes: a 3.000, b 0.667",
                           fmt::format(", b {:.4f})", last.val_loss_by_source.at("b"))}));
  EXPECT_EQ(JsonField::load(folder_ / "run/summary.json")["passes"]["a"].number(), 3);
  EXPECT_TRUE(contains(read_file(folder_ / "run/tensorboard/events.out.tfevents.braid.000001"),
                       {"validation/loss_by_source/b"}));
  const Score again =
      evaluate_model(load_inference_config(folder_ / "run", {}, {"train.device=cpu", "train.threads=1"}));
  EXPECT_NEAR(again.loss, last.val_loss.value_or(0), 1e-6);
  EXPECT_NEAR(again.val_loss_by_source.at("b"), last.val_loss_by_source.at("b"), 1e-6);
}

TEST_F(Mixtures, ManySourcesHaveNamesOfTheirOwnAndAShortLog) {
  Config many = config("train.steps=1 model.layers=1");
  for (int i = 0; i < 40; ++i) many.data.validation.push_back(folder_.write(fmt::format("{}\xff/v.txt", i / 2), "ab"));
  const Outcome outcome = train(many);
  EXPECT_EQ(outcome.steps.at(0).val_loss_by_source.size(), 40);
  EXPECT_TRUE(outcome.steps.at(0).val_loss_by_source.contains("19\uFFFD/v.txt (2)"));
  EXPECT_TRUE(contains(outcome.log, {"and 24 more"}));
}

TEST_F(Mixtures, BranchesAndTheirResumesSkipAndRepeatNothingInAnySource) {
  const Losses unbroken = losses_of(reading(trunk_, 150, ""));
  Losses read = losses_of(reading(trunk_, 11, "trunk"));

  const Config reordered = reading({{"c", 5}, {"a", 1}, {"b", 1}}, 25, "reordered", "trunk");
  append(read, losses_of(reordered, 16));
  EXPECT_TRUE(contains(log_, {"each source goes on from where it was", "of which 0.667 are done"}));
  append(read, losses_of(reordered));

  fs::rename(folder_ / "b", folder_ / "moved");
  const Config without_a = reading({{"d", 1}, {"moved", 2}}, 37, "without-a", "reordered");
  append(read, losses_of(without_a, 30));
  EXPECT_TRUE(contains(log_, {"in 1 of 2 sources"}));
  append(read, losses_of(without_a));
  fs::rename(folder_ / "moved", folder_ / "b");

  append(read, losses_of(reading({{"a", 0}}, 45, "only-a", "without-a")));
  append(read, losses_of(reading({{"a", 1}, {"b", 1}, {"c", 1}, {"d", 1}}, 57, "all", "only-a")));
  ASSERT_EQ(read.size(), 57);
  for (const char* name : {"a", "b", "c"}) expect_order(name, read, unbroken, 14);
  expect_order("d", read, losses_of(reading({{"d", 0}}, 7, "")), 7);
}

TEST_F(Mixtures, ABranchWithTheSameSharesIsTheUnbrokenRun) {
  Losses read = losses_of(reading(trunk_, 11, "trunk"));
  append(read, losses_of(reading({{"a", 30}, {"b", 20}, {"c", 10}}, 24, "branch", "trunk")));
  EXPECT_EQ(read, losses_of(reading(trunk_, 24, "")));
}

TEST_F(Mixtures, ASourceThatHasChangedStartsAgainAndEpochsNeedTheSameSources) {
  losses_of(reading(trunk_, 11, "trunk"));
  Config epochs = reading({{"c", 1}, {"b", 1}, {"a", 1}}, 0, "epochs", "trunk");
  epochs.train.epochs = 1;
  EXPECT_EQ(losses_of(epochs).size(), 15 - 11);

  folder_.write("a", read_file(folder_ / "a").replace(20, 1, "?"));
  epochs.output = folder_ / "refused";
  EXPECT_TRUE(throws<ConfigError>([&] { Engine{epochs}; }, {"train.epochs", "other data"}));
  const Losses read = losses_of(reading(trunk_, 23, "branch", "trunk"));
  EXPECT_TRUE(contains(log_, {"in 2 of 3 sources"}));
  expect_order("a", read, losses_of(reading({{"a", 0}}, 7, "")), 6);
}

TEST_F(Mixtures, ARunOfTheFirstReleaseResumesAndBranchesWhileItsFilesGiveItsSamples) {
  const Losses unbroken = losses_of(reading(trunk_, 60, ""));
  const Losses begun = losses_of(reading(trunk_, 60, "trunk"), 11);
  make_first_release("trunk/checkpoints/step-11");
  const auto branch = [&](const Weighted& sources, const std::string& output) {
    Losses read = begun;
    append(read, losses_of(reading(sources, 20, output, "trunk/checkpoints/step-11")));
    return read;
  };
  expect_order("c", branch({{"a", 1}, {"b", 1}, {"c", 1}}, "reweighted"), unbroken, 5);
  expect_order("b", branch({{"d", 1}, {"b", 2}}, "relisted"), unbroken, 9);

  Losses resumed = begun;
  append(resumed, losses_of(reading(trunk_, 60, "trunk")));
  EXPECT_EQ(resumed, unbroken);

  fs::remove(folder_ / "a");
  branch({{"b", 1}, {"c", 1}}, "unknown");
  EXPECT_TRUE(contains(log_, {"read from its start"}));
}

}  // namespace
}  // namespace braid::test
