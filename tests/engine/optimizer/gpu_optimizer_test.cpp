#include <cstdlib>

#include <braid/comm/gpu/gpu.h>
#include <braid/kernels/operators.h>
#include "tests/engine/optimizer/optimizer_rig.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

class GpuOptimizer : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu::present()) GTEST_SKIP() << "this machine has no GPU";
  }
};

TEST_F(GpuOptimizer, EveryStageMatchesTheReferenceAndLoadsOnTheCpu) {
  const TemporaryFolder folder;
  on_ranks(2, [&](World& world) {
    Grid grid(world, {.device = DeviceKind::cuda});
    EXPECT_EQ(grid.sum(world.rank() + 0.5), 2);
    for (int zero = 0; zero <= 3; ++zero) {
      OptimizerRig rig(grid, {.zero = zero}, zero % 2 ? DType::bf16 : DType::f32);
      for (const bool spoiled : {false, true, false}) rig.step(spoiled);
      if (zero == 3) rig.optimizer().save(folder.path());
    }
  });
  Grid grid({}, {.threads = 1});
  OptimizerRig rig(grid, {});
  rig.optimizer().load(folder.path());
  for (int step = 0; step < 2; ++step) rig.step_reference();
  rig.step();
}

TEST_F(GpuOptimizer, GridsComeAndGoAndLeaveNoVariableSet) {
  on_ranks(2, [](World& world) {
    unsetenv("NCCL_RUNTIME_CONNECT");
    for (int round = 0; round < 2; ++round) {
      EXPECT_EQ(Grid(world, {.device = DeviceKind::cuda}).sum(1), 2);
      EXPECT_EQ(std::getenv("NCCL_RUNTIME_CONNECT"), nullptr);
    }
  });
}

TEST_F(GpuOptimizer, TheGridsStreamIsTheOneThatOperatorsUse) {
  on_ranks(1, [](World& world) {
    Grid grid(world, {.device = DeviceKind::cuda});
    void* used = nullptr;
    const Kernel note{
        .cuda = [](const KernelArguments& given, void* stream) { *given.tensors[0].row<void*>() = stream; }};
    grid.device().operators().run(note, {{Tensor::vector(static_cast<void*>(&used), DType::i64, 1)}});
    grid.synchronize();
    EXPECT_NE(used, nullptr);
    EXPECT_EQ(grid.cuda_stream(), used);
  });
}

}  // namespace
}  // namespace braid::test
