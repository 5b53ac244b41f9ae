// What users have stored with earlier releases.

#include "engine/checkpoint/stored_model.h"
#include "engine/telemetry/run_folder.h"
#include "tests/engine/runs.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

class FirstRelease : public Runs {
 protected:
  FirstRelease() { fs::copy(stored_, folder_.path(), fs::copy_options::recursive); }

  Config own(const Names& overrides = {}) const { return load_config(folder_ / "run.yaml", overrides); }

  /// The release may have computed on a processor that rounds differently.
  void expect_its_steps_from(int64_t first, const Outcome& outcome) const {
    Outcome expected;
    std::istringstream lines(read_file(stored_ / "run/metrics.jsonl"));
    for (std::string line; std::getline(lines, line);) expected.steps.push_back(RunFolder::parse(line));
    expected.steps.erase(expected.steps.begin(), expected.steps.begin() + first - 1);
    expected.start = outcome.start;
    expected.end = read_weights(stored_ / "run", own({"output=" + (folder_ / "unused").string()}));
    EXPECT_TRUE(matches(outcome, expected));
  }

  fs::path stored_ = source_path("tests/fixtures/release-0.1.0");
};

TEST_F(FirstRelease, ItsWeightsMomentsAndStepOpenExactly) {
  on_ranks(4, [&](World& world) {
    Engine engine(own(), world);
    EXPECT_EQ(engine.steps_done(), 6);
    engine.save(folder_ / "again");
  });
  for (int rank = 0; rank < 4; ++rank) {
    const std::string shard = fmt::format("checkpoints/step-6/rank-0000{}.safetensors", rank);
    EXPECT_TRUE(read_file(folder_ / "again" / shard) == read_file(stored_ / "run" / shard)) << shard;
  }
}

TEST_F(FirstRelease, ItsRunResumes) {
  fs::remove_all(folder_ / "run/checkpoints/step-6");
  expect_its_steps_from(4, train(own()));
}

TEST_F(FirstRelease, ItsRunBranchesInAnotherLayout) {
  Config branch = own({"parallel.data=1", "parallel.tensor=1", "parallel.pipeline=2"});
  branch.model = {};
  branch.output = folder_ / "branch";
  branch.checkpoint.from = folder_ / "run/checkpoints/step-3";
  expect_its_steps_from(4, train(branch));
}

TEST_F(FirstRelease, ItsDataGoesOnAsASourceOfAMixture) {
  Config branch = own({"parallel.data=1", "parallel.tensor=1", "train.steps=7"});
  branch.output = folder_ / "branch";
  branch.checkpoint.from = folder_ / "run";
  branch.data.train.insert(branch.data.train.begin(), folder_.write("new.jsonl", R"({"text": "abc"})"));
  branch.data.train_weights = {1, 3};
  EXPECT_TRUE(contains(train(branch).log, {"in 1 of 2 sources", "chats.jsonl 2.250"})) << "24 and 3 of its 12 samples";
}

TEST_F(FirstRelease, OnOtherSamplesItsResumeIsRefusedWithACommandThatWorks) {
  folder_.write("chats.jsonl", read_file(folder_ / "chats.jsonl") + read_file(folder_ / "chats.jsonl"));
  const Names advice{"output=" + (folder_ / "run-branch").string(),
                     "checkpoint.from=" + (folder_ / "run/checkpoints/step-6").string(), "train.steps=12"};
  EXPECT_TRUE(throws<ConfigError>([&] { Engine{own({"parallel.data=1", "parallel.tensor=1"})}; },
                                  {"data has changed", advice[0], advice[1], advice[2]}));
  EXPECT_EQ(train(own(advice)).steps.at(0).step, 7);
}

TEST_F(FirstRelease, ItsExportHasWhatWasTrained) {
  EXPECT_EQ(export_model(stored_ / "run", folder_ / "model").step, 6);
  const Config config = own({"output=" + (folder_ / "unused").string()});
  EXPECT_TRUE(read_weights(folder_ / "model", config) == read_weights(stored_ / "run", config));
  EXPECT_EQ(stop_ids(StoredModel::open(folder_ / "model")->read_tokenizer()), (std::vector<int64_t>{97, 99}));
  EXPECT_TRUE(contains(read_file(folder_ / "model/chat_template.jinja"), {"<|im_start|>"}));
}

}  // namespace
}  // namespace braid::test
