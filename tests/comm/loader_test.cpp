// Finding a GPU and the CUDA module. Each test has a process of its own, since it sets variables and loads libraries.

#include "comm/gpu/loader.h"

#include <dlfcn.h>

#include "comm/nccl/version.h"
#include "io/binary.h"
#include "tests/comm/processes.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace braid::test {
namespace {

void in_own_process(const std::function<void()>& body) {
  Child child([&] {
    for (const char* name : {"BRAID_CUDA_MODULE", "CUDA_VISIBLE_DEVICES", "KUBERNETES_SERVICE_HOST"}) unsetenv(name);
    body();
    return testing::Test::HasFailure() ? 1 : 0;
  });
  EXPECT_EQ(child.wait(), 0);
}

void expect_refusal(const std::string& module, std::initializer_list<std::string_view> parts) {
  in_own_process([&] {
    setenv("BRAID_CUDA_MODULE", module.c_str(), 1);
    EXPECT_TRUE(gpu::present());
    EXPECT_TRUE(throws<DeviceError>(gpu::count, parts));
    EXPECT_TRUE(throws<DeviceError>([] { gpu::make_device({}); }, parts));
  });
}

TEST(Presence, FollowsTheMachine) {
  in_own_process([] {
    const TemporaryFolder root;
    const auto reason = [&] { return gpu::why_absent(root.path()).value_or("present"); };
    const auto add_card = [&](const std::string& slot, const char* vendor, const char* type) {
      root.write("sys/bus/pci/devices/" + slot + "/vendor", vendor);
      root.write("sys/bus/pci/devices/" + slot + "/class", type);
    };
    EXPECT_EQ(reason(), "this machine has no NVIDIA GPU");
    add_card("another maker's", "0x1002\n", "0x030000\n");
    add_card("sound", "0x10de\n", "0x040300\n");
    root.write("dev/nvidiactl", "");
    EXPECT_EQ(reason(), "this machine has no NVIDIA GPU");
    add_card("without a driver", "0x10de\n", "0x030200\n");
    EXPECT_EQ(reason(), "present");
    root.write(".dockerenv", "");
    EXPECT_TRUE(contains(reason(), {"container", "--gpus"}));
    root.write("dev/nvidia13", "");
    EXPECT_EQ(reason(), "present");
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    EXPECT_EQ(reason(), "present");
    for (const char* none : {"", "-1"}) {
      setenv("CUDA_VISIBLE_DEVICES", none, 1);
      EXPECT_TRUE(contains(reason(), {"CUDA_VISIBLE_DEVICES", "Unset it"}));
    }
  });
}

TEST(Variables, LeaveOutWhatTheEnvironmentOrAnNcclFileSets) {
  if (std::filesystem::exists("/etc/nccl.conf")) GTEST_SKIP() << "this machine has settings of its own for NCCL";
  in_own_process([] {
    const gpu::Variables all{{"CUDA_DEVICE_MAX_CONNECTIONS", "32"},
                             {"NCCL_LAUNCH_ORDER_IMPLICIT", "1"},
                             {"NCCL_RUNTIME_CONNECT", "0"},
                             {"NCCL_SOCKET_IFNAME", "=eth1"}};
    for (const auto& [name, value] : all) unsetenv(name.c_str());
    const TemporaryFolder folder;
    setenv("NCCL_CONF_FILE", (folder / "nccl.conf").c_str(), 1);
    EXPECT_EQ(gpu::rank_variables("eth1"), all);
    EXPECT_FALSE(gpu::rank_variables().contains("NCCL_SOCKET_IFNAME"));

    // NCCL reads its file too late for CUDA.
    folder.write("nccl.conf", "#NCCL_RUNTIME_CONNECT=1\nCUDA_DEVICE_MAX_CONNECTIONS=8\nNCCL_SOCKET_IFNAME==ib0");
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "0", 1);
    EXPECT_EQ(gpu::rank_variables("eth1"),
              (gpu::Variables{{"CUDA_DEVICE_MAX_CONNECTIONS", "32"}, {"NCCL_RUNTIME_CONNECT", "0"}}));
  });
}

TEST(NcclVersion, MustBeLaterBetweenAarch64Machines) {
  constexpr nccl::Platform cluster{.aarch64 = true, .several_machines = true};
  EXPECT_TRUE(
      throws<DeviceError>([&] { nccl::require_version(22902, cluster); }, {"NCCL 2.29.2", "2.29.3", "aarch64"}));
  EXPECT_NO_THROW(nccl::require_version(22903, cluster));
  EXPECT_NO_THROW(nccl::require_version(22602, {.aarch64 = true}));
  EXPECT_NO_THROW(nccl::require_version(22602, {.several_machines = true}));
}

TEST(Loader, LoadsNothingWithoutAGpu) {
  in_own_process([] {
    if (gpu::present()) setenv("CUDA_VISIBLE_DEVICES", "", 1);
    EXPECT_FALSE(gpu::present());
    EXPECT_TRUE(throws<DeviceError>(gpu::count, {"GPU"}));
    for (const char* library : {"libbraid_cuda", "libcudart", "libnccl"}) {
      EXPECT_FALSE(contains(read_file("/proc/self/maps"), {library})) << library;
    }
  });
}

TEST(Loader, LooksAtTheVariableThenBesideTheBinaryAndNeverInTheBuild) {
  in_own_process([] {
    EXPECT_EQ(this_binary(), std::filesystem::read_symlink("/proc/self/exe"));
    const TemporaryFolder prefix;
    const auto find = [&] { return gpu::find_module(prefix / "bin/braid"); };
    EXPECT_TRUE(throws<DeviceError>(find, {(prefix / "lib").string(), "libbraid_cuda.so", "build again"}));
    const std::filesystem::path beside = prefix.write("lib/libbraid_cuda.so", "");
    EXPECT_EQ(find(), beside);
    const std::filesystem::path multiarch = prefix.write("lib/some-chip/libbraid_cuda.so", "");
    EXPECT_EQ(gpu::find_module(prefix / "lib/some-chip/libbraid.so.0.1.0"), multiarch);
    setenv("BRAID_CUDA_MODULE", prefix.write("other.so", "").c_str(), 1);
    EXPECT_EQ(find(), prefix / "other.so");
  });
}

TEST(Loader, SaysWhyAModuleIsUnusable) {
  const TemporaryFolder folder;
  expect_refusal(folder / "absent.so", {"BRAID_CUDA_MODULE", "absent.so", "unset it"});
  expect_refusal(folder.write("damaged.so", "text"), {"damaged.so", "cannot be loaded", "Build it again"});
  expect_refusal(LIBRARY, {LIBRARY, "is not Braid's CUDA module"});
  expect_refusal(MODULE_WITHOUT_LIBRARY, {"libbraid_unrelated.so", "LD_LIBRARY_PATH"});
  expect_refusal(FOREIGN_MODULE, {"another build", "Build both together"});
}

TEST(Loader, TheRealModuleKnowsItsBuildAndNeedsADriver) {
  if (!std::filesystem::exists(BUILT_MODULE)) GTEST_SKIP() << "the CUDA back end is not built";
  in_own_process([] {
    EXPECT_TRUE(std::filesystem::equivalent(gpu::find_module(this_binary()), BUILT_MODULE));
    void* const module = dlopen(BUILT_MODULE, RTLD_NOW);
    ASSERT_NE(module, nullptr) << dlerror();
    const auto enter = reinterpret_cast<decltype(&braid_cuda_module)>(dlsym(module, "braid_cuda_module"));
    EXPECT_NE(enter(gpu::build_fingerprint()), nullptr);
    EXPECT_EQ(enter("another"), nullptr);
    if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) expect_refusal(BUILT_MODULE, {"no NVIDIA driver"});
  });
}

}  // namespace
}  // namespace braid::test
