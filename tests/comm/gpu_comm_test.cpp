// The transports on GPUs, real or emulated. Only forked ranks may start the driver.

#include <cstdlib>
#include <future>
#include <set>

#include <braid/comm/gpu/gpu.h>
#include <braid/kernels/operators.h>
#include "tests/comm/processes.h"
#include "tests/comm/rig.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

int most_ranks() { return gpu::present() ? INT_MAX : 0; }

std::unique_ptr<Device> first_gpu(const World& /*world*/) { return gpu::make_device({}); }

std::unique_ptr<Device> own_gpu(const World& world) {
  // NCCL lets ranks share a GPU if it takes them for different machines.
  if (gpu::count() < world.size()) {
    setenv("NCCL_HOSTID", ("rank" + std::to_string(world.rank())).c_str(), 1);
    setenv("NCCL_NET", "Socket", 1);
    setenv("NCCL_P2P_DISABLE", "1", 1);
    setenv("NCCL_SHM_DISABLE", "1", 1);
  }
  unsetenv("NCCL_SOCKET_IFNAME");
  return gpu::make_device({.index = world.rank() % gpu::count()});
}

BackEnd on_gpus(std::string name, decltype(&own_gpu) make_device, decltype(&gpu::make_staged_transport) make_transport,
                std::vector<int> sizes = {}) {
  return {.name = std::move(name),
          .make_device = make_device,
          .make_transport = [=](const World& world, Device& device) { return make_transport(device, world); },
          .most_ranks = most_ranks,
          .checks_calls = false,  // staging does, and is tested for it on the CPU
          .sizes = std::move(sizes),
          .starts_slowly = true};
}

template <SumOrder order = SumOrder::fixed>
BackEnd nccl() {
  const auto make = [](Device& device, const World& world) { return gpu::make_nccl_transport(device, world, order); };
  return on_gpus("nccl", own_gpu, make, {1, 2, 3});
}

bool emulated() { return gpu::properties(0).name == "Emulated GPU"; }

class Gpus : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu::present()) GTEST_SKIP() << "there is no GPU";
  }
};

TEST_F(Gpus, NcclKeepsToLoopbackOnOneMachine) {
  on_ranks(2, [](World& world) {
    {
      const Rig rig(nccl(), world);
      EXPECT_STREQ(std::getenv("NCCL_SOCKET_IFNAME"), "=lo");
    }
    EXPECT_EQ(std::getenv("NCCL_SOCKET_IFNAME"), nullptr);
  });
}

TEST_F(Gpus, NcclIsLeftToTheInterfaceOfItsConfigurationFile) {
  const TemporaryFolder folder;
  const std::filesystem::path file = folder.write("nccl.conf", "NCCL_SOCKET_IFNAME=lo\n");
  on_ranks(2, [&](World& world) {
    setenv("NCCL_CONF_FILE", file.c_str(), 1);
    const Rig rig(nccl(), world);
    EXPECT_STRNE(std::getenv("NCCL_SOCKET_IFNAME"), "=lo");
  });
}

TEST_F(Gpus, GetAllHardwareQueuesUnlessTheUserHasChosen) {
  constexpr const char* queues = "CUDA_DEVICE_MAX_CONNECTIONS";
  on_ranks(2, [&](World& world) {
    world.rank() == 0 ? unsetenv(queues) : setenv(queues, "4", 1);
    gpu::count();
    EXPECT_STREQ(std::getenv(queues), world.rank() == 0 ? "32" : "4");
  });
}

/// The different results of one sum, in which the order of the terms decides the rounding.
size_t count_results(const BackEnd& back_end, World& world) {
  Rig rig(back_end, world);
  std::set<std::vector<float>> results;
  for (int call = 0; call < 6; ++call) {
    const Tensor data = rig.upload(DType::f32, std::vector{world.rank() == 0 ? 0x1p24F : 1.0F});
    rig.everyone().all_reduce(rig.stream(), data);
    results.insert(rig.download<float>(data));
  }
  return results.size();
}

TEST_F(Gpus, SumsRepeatThoughTheSiteAsksForNvlsAndNcclHasStartedWithIt) {
  on_ranks(3, [](World& world) {
    setenv("NCCL_NVLS_ENABLE", "2", 1);
    const size_t in_any_order = count_results(nccl<SumOrder::any>(), world);
    EXPECT_TRUE(in_any_order > 1 || !emulated());
    EXPECT_EQ(count_results(nccl(), world), 1);
    EXPECT_STREQ(std::getenv("NCCL_NVLS_ENABLE"), "2");
  });
}

TEST_F(Gpus, AnOldNcclAndAnOldDriverAreRefusedWithARemedy) {
  on_ranks(1, [](World& world) {
    if (!emulated()) return;  // only the emulator can be given another version
    const std::unique_ptr<Device> device = first_gpu(world);
    setenv("BRAID_EMULATED_NCCL", "22501", 1);
    EXPECT_TRUE(
        throws<DeviceError>([&] { gpu::make_nccl_transport(*device, world); }, {"NCCL 2.25.1", "2.26 or later"}));

    setenv("BRAID_EMULATED_DRIVER", "12040", 1);
    const Memory memory = device->allocate(sizeof(float));
    const Tensor value = Tensor::vector(memory.get(), DType::f32, 1);
    EXPECT_TRUE(throws<DeviceError>([&] { device->operators().gelu(value, value); },
                                    {"a driver for CUDA 12.4", "Update the driver", "CMAKE_CUDA_ARCHITECTURES"}));
  });
}

TEST_F(Gpus, TheTransportDependsOnWhetherRanksShareOne) {
  on_ranks(2, [](World& world) {
    const auto describe = [&](const auto& make_device) {
      const std::unique_ptr<Device> device = make_device(world);
      return gpu::make_transport(*device, world)->description();
    };
    EXPECT_TRUE(contains(describe(first_gpu), {"UCX", "staged", "ranks 0 and 1 share a GPU"}));
    EXPECT_TRUE(contains(describe(own_gpu), {gpu::count() > 1 ? "NCCL 2." : "staged"}));
    EXPECT_TRUE(throws<DeviceError>([] { gpu::make_device({.index = gpu::count()}); }, {"there is no GPU"}));
  });
}

TEST_F(Gpus, ALauncherThatHasCountedThemStillHandlesSignals) {
  Child launcher([] {
    EXPECT_GE(gpu::count(), 1);
    std::string log;
    const std::string script = "kill -TERM " + std::to_string(getpid()) + "; exec sleep 10";
    EXPECT_EQ(launch({1, {"sh", "-c", script}, [&](std::string_view line) { log = line; }}), 128 + SIGTERM);
    EXPECT_EQ(log, "the job was ended by SIGTERM");
    return HasFailure() ? 1 : 0;
  });
  EXPECT_EQ(launcher.wait(), 0);
}

TEST_F(Gpus, NcclLetsAStepOutlastTheTimeoutWhileItMakesProgress) {
  on_ranks(2, [](World& world) {
    Rig rig(nccl(), world);
    const Tensor data = rig.upload(DType::i32, std::vector(100, 1));
    const Seconds usual = world.timeout();
    world.barrier();
    world.set_timeout(Seconds(1));

    // No call has begun during this stand-in for a long computation.
    std::future<void> computation;
    rig.stream().call_host([&](const Completion& complete) {
      computation = std::async(std::launch::async, [=] {
        std::this_thread::sleep_for(Seconds(1.3));
        complete(nullptr);
      });
    });
    // Then rank 0 waits for ever newer calls, which it has queued all at once.
    for (int call = 0; call < 6; ++call) {
      rig.everyone().all_reduce(rig.stream(), data);
      if (world.rank() == 0) continue;
      rig.stream().synchronize();
      std::this_thread::sleep_for(Seconds(0.3));
    }
    EXPECT_EQ(rig.download<int32_t>(data), std::vector(100, 1 << 6));
    EXPECT_EQ(rig.transport().bytes_sent(), 6 * data.bytes());
    world.set_timeout(usual);
  });
}

TEST_F(Gpus, NcclFreesAHostThatIsBlockedBehindAStuckTransfer) {
  on_ranks(2, [](World& world) {
    Rig rig(nccl(), world);
    const Tensor data = rig.upload(DType::i32, std::vector(16, 0));
    Memory spare = rig.device().allocate(1);
    world.barrier();
    if (world.rank() == 0) {
      world.set_timeout(Seconds(1));
      rig.everyone().exchange(rig.stream(), std::array{Transfer{Transfer::Kind::receive, 1, data.slice({0, 8})}});
      for (int copy = 0; copy < 20'000; ++copy) rig.stream().copy(data.slice({8, 12}), data.slice({12, 16}));
      spare.reset();  // waits for the whole GPU
      EXPECT_TRUE(throws<CommError>([&] { rig.stream().synchronize(); }, {"waited 1 s for rank 1"}));
    }
    ASSERT_TRUE(eventually([&] { return world.fault().has_value(); }));
    EXPECT_TRUE(contains(*world.fault(), {"rank 0 waited 1 s for rank 1 in receive of 8 int32 in group 'everyone'"}));
  });
}

}  // namespace

std::vector<BackEnd> back_ends() { return {nccl(), on_gpus("staged", first_gpu, gpu::make_staged_transport, {3})}; }

}  // namespace braid::test
