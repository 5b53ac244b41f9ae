#include <fstream>

#include "tests/engine/runs.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

class ChangedData : public Runs {
 protected:
  /// Trains until the run fails, and replaces `file` after the second step. Returns the message.
  static std::string replace_in_run(const Config& config, int ranks, const fs::path& file) {
    std::string message;
    const auto body = [&](World& world) {
      const auto on_step = [&](const StepMetrics& metrics) {
        if (metrics.step != 2) return;
        world.barrier();
        if (world.rank() == 0) std::ofstream(file) << text(5) << "and more";
        world.barrier();
      };
      Engine(config, world, {.on_step = on_step}).train();
      return 0;
    };
    EXPECT_EQ(run_local_ranks(ranks, body, [&](std::string_view line) { message = line; }), 2);
    return message;
  }
};

TEST_F(ChangedData, StopsTheRunAfterASaveFromWhichItResumesExactly) {
  const std::string layout = "parallel.data=2 parallel.pipeline=2 parallel.zero=3";
  const Outcome unbroken = train(config(layout, "unbroken"));
  EXPECT_TRUE(contains(replace_in_run(config(layout), 4, data_), {"text.txt has changed", "checkpoints/step-3"}));
  EXPECT_TRUE(throws<ConfigError>([&] { Engine{config()}; }, {"data has changed"}));
  folder_.write("text.txt", text());
  EXPECT_TRUE(train(config(layout)).end == unbroken.end);
  EXPECT_EQ(history(), history("unbroken"));
}

TEST_F(ChangedData, InValidationGivesNoScoreAndLosesNoStep) {
  const fs::path scored = folder_.write("scored.txt", text(9));
  const std::string settings = "parallel.data=2 train.eval_every=4 data.validation=" + scored.string();
  train(config(settings, "unbroken"));
  EXPECT_TRUE(contains(replace_in_run(config(settings), 2, scored), {"scored.txt has changed", "checkpoints/step-4"}));
  folder_.write("scored.txt", text(9));
  train(config(settings));
  EXPECT_EQ(history(), history("unbroken"));
}

TEST_F(ChangedData, StopsReplicasThatStepAlone) {
  const Config local = config("parallel.data=2 sync.period=2 train.steps=40");
  EXPECT_TRUE(contains(replace_in_run(local, 2, data_), {"text.txt has changed", "It has saved"}));
  EXPECT_EQ(checkpoints().size(), 1);
}

TEST_F(ChangedData, OneByteBetweenTheProbedSamplesRefusesAResume) {
  const fs::path large = folder_.write("large.txt", std::string((1 << 25) + 1, 'a'));  // every other sample is probed
  const Config settings =
      config("data.shuffle=false data.seq_len=512 model.layers=1 train.global_batch=1 data.train=" + large.string());
  const auto write_at = [&](int64_t offset, char byte) { std::fstream(large).seekp(offset).put(byte); };
  train(settings, 1);
  write_at(800, 'b');
  EXPECT_TRUE(throws<ConfigError>([&] { Engine{settings}; }, {"large.txt has other content"}));
  write_at(800, 'a');
  EXPECT_EQ(Engine(settings).steps_done(), 1);
}

}  // namespace
}  // namespace braid::test
