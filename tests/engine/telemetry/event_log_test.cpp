// Which steps the event files have. tensorboard_check.py has TensorBoard itself read them.

#include <cstring>

#include "tests/engine/runs.h"

namespace braid::test {
namespace {

class Events : public Runs {
 protected:
  /// Each train/loss of all files, in order. The tag is followed by a key of one byte, and then the value.
  std::vector<float> losses() const {
    constexpr std::string_view tag = "train/loss";
    std::vector<float> found;
    for (const std::string& name : list_folder(events_)) {
      const std::string bytes = read_file(events_ / name);
      for (size_t at = 0; (at = bytes.find(tag, at)) != std::string::npos; at += tag.size()) {
        std::memcpy(&found.emplace_back(), &bytes.at(at + tag.size() + 1), sizeof(float));
      }
    }
    return found;
  }

  void expect_each_step_once() const {
    std::vector<float> expected;
    for (const StepMetrics& step : train(config("", "unbroken")).steps) expected.push_back(float(step.loss));
    EXPECT_EQ(losses(), expected);
  }

  std::filesystem::path events_ = folder_ / "run/tensorboard";
};

TEST_F(Events, StepsAfterTheCheckpointAreReplaced) {
  train(config("checkpoint.every=2"), 5);
  remove_tree(folder_ / "run/checkpoints/step-5");
  train(config());
  train(config());
  expect_each_step_once();
  EXPECT_EQ(list_folder(events_).size(), 2) << "a job that takes no step adds no file";
}

TEST_F(Events, TornRecordsAndStepsThatHadNoneAreMadeUp) {
  train(config("telemetry.tensorboard=false"), 2);
  EXPECT_FALSE(is_present(events_));
  train(config(), 5);
  const std::filesystem::path file = events_ / list_folder(events_).at(0);
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 200);
  const std::filesystem::path foreign = folder_.write(events_ / "events.out.tfevents.1.other", "another program's");
  train(config());
  expect_each_step_once();
  EXPECT_EQ(read_file(foreign), "another program's");
}

}  // namespace
}  // namespace braid::test
