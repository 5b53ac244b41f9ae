// Stamps and ranges on GPUs, real or emulated.

#include <braid/comm/gpu/gpu.h>

#include "tests/engine/telemetry/traces.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/ranks.h"
#include "tests/support/training.h"

namespace braid::test {
namespace {

class GpuTelemetry : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu::present()) GTEST_SKIP() << "this machine has no GPU";
  }

  const std::string small_ = "train.device=cuda parallel.data=1 model.layers=2 train.global_batch=2 ";
  TemporaryFolder folder_;
};

TEST_F(GpuTelemetry, ATraceHasEveryStream) {
  Config config = tiny(small_ + "parallel.pipeline=2 parallel.offload=host telemetry.trace_steps=1");
  config.output = folder_ / "run";
  const Outcome outcome = run(config);
  if (contains(outcome.log, {"Emulated GPU"})) {
    EXPECT_FALSE(outcome.steps.back().mfu) << "it has no known rate";
  }
  const auto ranks = read_trace(config.output / "trace-2.json");
  for (const char* name : {"compute/step 2", "compute/F0.1[1]", "activations/send", "fetch/upload"}) {
    EXPECT_TRUE(ranks.at(0).contains(name)) << name;
  }
  EXPECT_TRUE(ranks.at(1).contains("activations/receive"));
}

TEST_F(GpuTelemetry, AProfilerSeesNestedRangesWithoutBeingAskedFor) {
  on_ranks(1, [&](World& world) {
    setenv("NVTX_INJECTION64_PATH", Process::program("../tests/lib/libbraid_nvtx_listener.so").c_str(), 1);
    setenv("BRAID_NVTX_LOG", (folder_ / "ranges").c_str(), 1);
    Engine(tiny(small_ + "train.steps=1"), world).train();
  });
  const std::string ranges = read_file(folder_ / "ranges");
  EXPECT_TRUE(ranges.starts_with("step 1\nF0.0[0]\nend\nF0.0[1]\nend\n")) << ranges;
  EXPECT_TRUE(ranges.ends_with("\nsum gradients\nend\nupdate\nend\nend\n")) << ranges;
}

}  // namespace
}  // namespace braid::test
