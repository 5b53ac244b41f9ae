#include "tools/launch/binding.h"

#include <fmt/core.h>

#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace braid::test {
namespace {

using Plan = std::vector<Cpus>;

// Two sockets of two NUMA nodes, each with two cores that have a cache apiece. Core N has the CPUs N and N + 8.
class Machine : public testing::Test {
 protected:
  Machine() {
    unsetenv("CUDA_VISIBLE_DEVICES");
    for (int node = 0; node < 4; ++node)
      root_.write(fmt::format("sys/devices/system/node/node{}/cpulist", node), cores(2 * node, 2));
    for (int cpu = 0; cpu < 16; ++cpu) {
      const std::string folder = fmt::format("sys/devices/system/cpu/cpu{}/", cpu);
      root_.write(folder + "topology/core_siblings_list", cores(cpu % 8 / 4 * 4, 4));
      root_.write(folder + "topology/thread_siblings_list", fmt::format("{},{}\n", cpu % 8, cpu % 8 + 8));
      root_.write(folder + "cache/index3/shared_cpu_list", cores(cpu % 8, 1));
      allowed_.insert(cpu);
    }
  }
  ~Machine() override { unsetenv("CUDA_VISIBLE_DEVICES"); }

  static std::string cores(int first, int count) {
    return fmt::format("{}-{},{}-{}\n", first, first + count - 1, first + 8, first + count + 7);
  }

  void add_gpu(int number, int node) const {
    const std::string bus = fmt::format("0000:{:02x}:00.0", number + 8);
    root_.write("proc/driver/nvidia/gpus/" + bus + "/information",
                fmt::format("Model: \t NVIDIA H100\nGPU UUID: \t GPU-{0}abc\nDevice Minor: \t {0}\n", number));
    root_.write("sys/bus/pci/devices/" + bus + "/local_cpulist", cores(2 * node, 2));
    root_.write(fmt::format("dev/nvidia{}", number), "");
  }

  Plan plan(Binding binding, int ranks) const {
    return plan_binding(binding, ranks, Topology::read(root_.path(), allowed_));
  }

  TemporaryFolder root_;
  Cpus allowed_;
};

TEST_F(Machine, WithoutGpusRanksAreSpreadOverTheNumaNodes) {
  EXPECT_EQ(plan(Binding::node, 2), (Plan{{0, 1, 8, 9}, {4, 5, 12, 13}}));
  EXPECT_EQ(plan(Binding::socket, 4)[1], (Cpus{0, 1, 2, 3, 8, 9, 10, 11}));
  for (const Binding binding : {Binding::exclusive, Binding::core_complex}) {
    EXPECT_EQ(plan(binding, 8), (Plan{{0, 8}, {1, 9}, {2, 10}, {3, 11}, {4, 12}, {5, 13}, {6, 14}, {7, 15}}));
  }
  EXPECT_TRUE(throws<ConfigError>([&] { plan(Binding::exclusive, 9); }, {"--numa-binding", "3 ranks", "with 2"}));
}

TEST_F(Machine, RanksStayWithinTheLaunchersCpus) {
  allowed_ = {2, 3, 7};
  EXPECT_EQ(plan(Binding::exclusive, 3), (Plan{{2}, {3}, {7}}));
}

TEST_F(Machine, ARankIsBoundBesideItsGpu) {
  for (const auto& [gpu, node] : {std::pair{0, 3}, {1, 3}, {2, 0}}) add_gpu(gpu, node);
  EXPECT_EQ(plan(Binding::exclusive, 3), (Plan{{6, 14}, {7, 15}, {0, 1, 8, 9}}));
  setenv("CUDA_VISIBLE_DEVICES", "2,GPU-1a", 1);
  EXPECT_EQ(plan(Binding::node, 2), (Plan{{0, 1, 8, 9}, {6, 7, 14, 15}}));
  unsetenv("CUDA_VISIBLE_DEVICES");
  for (const char* withheld : {"dev/nvidia0", "dev/nvidia1"}) std::filesystem::remove(root_ / withheld);
  EXPECT_EQ(plan(Binding::node, 1), (Plan{{0, 1, 8, 9}}));
}

}  // namespace
}  // namespace braid::test
