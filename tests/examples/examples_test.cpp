#include <cmath>

#include <gtest/gtest.h>

#include "tests/support/process.h"

namespace braid::test {
namespace {

/// The number after `label` in what an example prints on this many ranks.
double figure(const std::string& label, const std::string& example, int ranks, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(),
                   {"braidrun", "--nproc-per-node", std::to_string(ranks), Process::program("../examples/" + example)});
  Process process(arguments);
  EXPECT_EQ(process.wait(), 0) << process.errors();
  const size_t place = process.output().find(label);
  return place == std::string::npos ? NAN : std::stod(process.output().substr(place + label.size()));
}

double validation_loss(const std::string& example, int ranks, std::vector<std::string> layout) {
  const TemporaryFolder folder;
  layout.insert(layout.begin(), {source_path("tests/fixtures/tiny.yaml"), "data.validation=synthetic",
                                 "train.device=cpu", "output=" + (folder / "run").string()});
  return figure("validation loss ", example, ranks, layout);
}

TEST(Examples, TheMinimalLoopAndTheCustomLayerGiveOneLossInAnyLayout) {
  for (const char* example : {"minimal_loop", "custom_layer"}) {
    EXPECT_NEAR(validation_loss(example, 8,
                                {"parallel.tensor=2", "parallel.pipeline=2", "parallel.zero=3",
                                 "parallel.sequence=true", "parallel.schedule=zero_bubble"}),
                validation_loss(example, 1, {}), 2e-5)
        << example;
  }
}

TEST(Examples, TheCustomLossFitsASine) {
  EXPECT_NEAR(figure("is about ", "custom_loss", 2, {"parallel.zero=3"}), std::sin(1), 0.03);
}

TEST(Examples, TheHandWrittenModelLowersItsLoss) {
  EXPECT_GT(figure("loss ", "zero_optimizer", 3, {}), 0);  // it fails unless the loss falls
}

TEST(Examples, TheVideoModelNeedsItsShiftAndNoLayoutChangesItsAccuracy) {
  const double alone = figure("accuracy ", "video", 1, {"train.device=cpu"});
  EXPECT_GT(alone, 95);
  EXPECT_EQ(figure("accuracy ", "video", 4, {"train.device=cpu", "parallel.pipeline=2", "parallel.zero=3"}), alone);
  EXPECT_NEAR(figure("accuracy ", "video", 1, {"train.device=cpu", "--no-shift"}), 25, 4);
}

}  // namespace
}  // namespace braid::test
