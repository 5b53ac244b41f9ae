#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <thread>

#include <cuda.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/emulated_gpu/tests/rig.h"
#include "tests/support/process.h"

namespace braid::test {
namespace {

ISOLATED_TEST(Runtime, FreshMemoryIsNan) {
  constexpr size_t count = 600'000;
  const Values values = download(new_stream(), on_device(count), count);
  EXPECT_TRUE(std::ranges::all_of(values, [](float value) { return std::isnan(value); }));
  EXPECT_TRUE(std::isnan(*pinned(1)));
}

void touch(void* data) { *static_cast<volatile float*>(data) = 1; }

/// Whether `misuse` crashes a process on memory that the GPU has just used.
void expect_crash(bool protection_keys, void (*misuse)(cudaStream_t, float*)) {
  const auto run = [&] {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    while (!protection_keys && pkey_alloc(0, 0) >= 0) {
    }
    const cudaStream_t stream = new_stream();
    float* data = upload(stream, Values(64, 7));
    if (download(stream, data, 1) == Values{7}) std::fputs("the GPU has access", stderr);
    misuse(stream, data);
    cudaStreamSynchronize(stream);
  };
  EXPECT_EXIT(run(), testing::KilledBySignal(SIGSEGV), "the GPU has access");
}

TEST(Runtime, HostCannotTouchDeviceMemory) {
  for (const bool keys : {true, false}) {
    expect_crash(keys, [](cudaStream_t, float* data) { touch(data); });
    expect_crash(keys, [](cudaStream_t, float* data) { std::thread(touch, data).join(); });
    expect_crash(keys, [](cudaStream_t stream, float* data) { cudaLaunchHostFunc(stream, touch, data); });
  }
}

TEST(Runtime, AGuardFollowsEachBlock) {
  expect_crash(true, [](cudaStream_t, float*) { touch(pinned(64) + 64); });
}

ISOLATED_TEST(Runtime, ChecksTheKindsAndBoundsOfPointers) {
  const cudaStream_t stream = new_stream();
  float* device = on_device(4);
  float* host = pinned(4);
  float pageable[4];
  const auto copy = [&](void* to, void* from, size_t count, cudaMemcpyKind kind) {
    return cudaMemcpyAsync(to, from, count * sizeof(float), kind, stream);
  };
  EXPECT_EQ(copy(device, host, 4, cudaMemcpyHostToDevice), cudaSuccess);
  EXPECT_TRUE(refused(copy(device, pageable, 4, cudaMemcpyHostToDevice), "neither device nor pinned"));
  EXPECT_TRUE(refused(copy(host, device, 4, cudaMemcpyHostToDevice), "is pinned memory, not on GPU 0"));
  EXPECT_TRUE(refused(copy(device + 1, host, 4, cudaMemcpyHostToDevice), "past the end"));
  EXPECT_TRUE(refused(copy(device + 1, device, 2, cudaMemcpyDeviceToDevice), "overlap"));
  EXPECT_TRUE(refused(cudaMemsetAsync(device, 0, 17, stream), "past the end"));
  EXPECT_TRUE(refused(cudaFree(host), "does not start a block of device memory"));
  EXPECT_TRUE(refused(cudaFree(device + 1), "does not start a block"));
  must(cudaFree(device));
  EXPECT_TRUE(refused(cudaMemsetAsync(device, 0, 4, stream), "neither device nor pinned"));
  must(cudaSetDevice(1));
  EXPECT_TRUE(refused(cudaMemsetAsync(on_device(1), 0, 4, stream), "on GPU 1, not on GPU 0"));
  must(cudaStreamDestroy(stream));
  EXPECT_TRUE(refused(cudaStreamQuery(stream), "does not exist"));
  void* huge = nullptr;
  EXPECT_EQ(cudaMalloc(&huge, size_t{1} << 40), cudaErrorMemoryAllocation);
}

enum class Omit : std::uint8_t { nothing, wait_before_reading, wait_before_overwriting };

/// One stream clears a buffer, another reads it, and the first overwrites it.
int wrong_results(Omit omit) {
  const cudaStream_t writer = new_stream();
  const cudaStream_t reader = new_stream();
  int wrong = 0;
  for (int round = 0; round < 32; ++round) {
    float* buffer = on_device(1);
    float* result = pinned(1);
    must(cudaMemsetAsync(buffer, 0, sizeof(float), writer));
    if (omit != Omit::wait_before_reading) order(writer, reader);
    must(cudaMemcpyAsync(result, buffer, sizeof(float), cudaMemcpyDeviceToHost, reader));
    if (omit != Omit::wait_before_overwriting) order(reader, writer);
    must(cudaMemsetAsync(buffer, 1, sizeof(float), writer));
    order(reader, writer);
    while (cudaStreamQuery(writer) == cudaErrorNotReady) {
    }
    wrong += *result != 0;
  }
  return wrong;
}

ISOLATED_TEST(Runtime, ShowsEachMissingWait) {
  EXPECT_EQ(wrong_results(Omit::nothing), 0);
  EXPECT_GT(wrong_results(Omit::wait_before_reading), 0);
  EXPECT_GT(wrong_results(Omit::wait_before_overwriting), 0);
}

ISOLATED_TEST(Runtime, AnUploadReadsItsSourceLate) {
  const cudaStream_t stream = new_stream();
  float* source = pinned(1);
  float* data = on_device(1);
  *source = 1;
  must(cudaMemcpyAsync(data, source, sizeof(float), cudaMemcpyHostToDevice, stream));
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  *source = 2;
  EXPECT_EQ(download(stream, data, 1), Values{2});
}

ISOLATED_TEST(Runtime, WorkRunsWhileTheHostIsElsewhereAndHostFunctionsCannotCallCuda) {
  std::atomic<cudaError_t> status = cudaSuccess;
  const auto call = [](void* result) { *static_cast<decltype(status)*>(result) = cudaDeviceSynchronize(); };
  must(cudaLaunchHostFunc(new_stream(), call, &status));
  EXPECT_TRUE(eventually([&] { return status == cudaErrorNotPermitted; }));
}

ISOLATED_TEST(Runtime, AStreamWaitsForAValueCyclically) {
  void* function = nullptr;
  must(cudaGetDriverEntryPointByVersion("cuStreamWaitValue32", &function, 12000, cudaEnableDefault, nullptr));
  const auto wait = reinterpret_cast<decltype(&cuStreamWaitValue32)>(function);
  const cudaStream_t stream = new_stream();
  uint32_t* word = pinned<uint32_t>(1);
  *word = UINT32_MAX;
  uint32_t pageable = 0;
  EXPECT_EQ(wait(stream, reinterpret_cast<CUdeviceptr>(&pageable), 1, 0), CUDA_ERROR_INVALID_VALUE);
  ASSERT_EQ(wait(stream, reinterpret_cast<CUdeviceptr>(word), 1, CU_STREAM_WAIT_VALUE_GEQ), CUDA_SUCCESS);
  for (int poll = 0; poll < 10; ++poll) EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  std::atomic_ref<uint32_t>(*word).store(2);
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
}

ISOLATED_TEST(Runtime, TimesOnlyEventsThatKeepTimeAndHaveHappened) {
  const cudaStream_t stream = new_stream();
  cudaEvent_t start = nullptr;
  cudaEvent_t end = nullptr;
  cudaEvent_t untimed = nullptr;
  must(cudaEventCreateWithFlags(&start, cudaEventDefault));
  must(cudaEventCreateWithFlags(&end, cudaEventDefault));
  must(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
  float milliseconds = 0;
  must(cudaEventRecord(start, stream));
  EXPECT_TRUE(refused(cudaEventElapsedTime(&milliseconds, start, end), "never recorded"));
  must(cudaLaunchHostFunc(stream, [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(2)); }, nullptr));
  must(cudaEventRecord(end, stream));
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorNotReady);
  must(cudaEventRecord(untimed, stream));
  must(cudaStreamSynchronize(stream));
  EXPECT_TRUE(refused(cudaEventElapsedTime(&milliseconds, start, untimed), "cudaEventDisableTiming"));
  must(cudaEventElapsedTime(&milliseconds, start, end));
  EXPECT_GE(milliseconds, 2);
}

ISOLATED_TEST(Runtime, CountsAllocationsCopiesAndEachWayOfWaiting) {
  const cudaStream_t stream = new_stream();
  cudaEvent_t event = nullptr;
  must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  emulated::Counts counts;
  braid_emulated_count(&counts);
  float* data = upload(stream, Values(4));
  must(cudaStreamSynchronize(stream));
  must(cudaMemsetAsync(data, 0, 8, stream));
  while (cudaStreamQuery(stream) == cudaErrorNotReady) continue;
  EXPECT_EQ(counts.synchronisations, 2);
  must(cudaMemsetAsync(data, 0, 4, stream));
  must(cudaEventRecord(event, stream));
  cudaEventQuery(event);
  EXPECT_EQ(counts.synchronisations, 2) << "one look at an event holds nobody up";
  while (cudaEventQuery(event) == cudaErrorNotReady) continue;
  braid_emulated_count(nullptr);
  EXPECT_EQ(counts.synchronisations, 3);
  EXPECT_EQ(counts.device_allocations, 1);
  EXPECT_EQ(counts.pinned_allocations, 1);
  EXPECT_EQ(counts.copies.bytes, 16);
  EXPECT_EQ(counts.memsets.count, 2);
}

ISOLATED_TEST(Runtime, CannotBeUsedAfterAFork) {
  must(cudaSetDevice(0));
  in_processes(1, [](int) { EXPECT_TRUE(refused(cudaSetDevice(0), "before this process was forked")); });
}

ISOLATED_TEST(Runtime, ShowsTheGivenNumberOfGpus) {
  setenv("BRAID_EMULATED_GPUS", "2", 1);
  cudaDeviceProp first{};
  cudaDeviceProp second{};
  must(cudaGetDeviceProperties(&first, 0));
  must(cudaGetDeviceProperties(&second, 1));
  EXPECT_FALSE(std::ranges::equal(first.uuid.bytes, second.uuid.bytes));
  EXPECT_EQ(cudaSetDevice(2), cudaErrorInvalidDevice);
}

ISOLATED_TEST(Runtime, CanBeADriverWithoutGpus) {
  setenv("BRAID_EMULATED_GPUS", "0", 1);
  int value = 0;
  must(cudaDriverGetVersion(&value));
  EXPECT_GT(value, 0);
  EXPECT_EQ(cudaGetDeviceCount(&value), cudaErrorNoDevice);
}

}  // namespace
}  // namespace braid::test
