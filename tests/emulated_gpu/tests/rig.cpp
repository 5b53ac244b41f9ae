#include "tests/emulated_gpu/tests/rig.h"

#include <cstdio>
#include <cstdlib>

#include <sys/wait.h>
#include <unistd.h>

namespace braid::test {

void in_processes(int count, const std::function<void(int rank)>& body) {
  constexpr unsigned deadline_seconds = 30;
  std::fflush(nullptr);
  std::vector<pid_t> children;
  for (int rank = 0; rank < count; ++rank) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    alarm(deadline_seconds);
    EXPECT_NO_THROW(body(rank));
    std::fflush(nullptr);
    std::_Exit(testing::Test::HasFailure() ? 1 : 0);
  }
  for (const pid_t child : children) {
    int status = -1;
    ASSERT_GT(child, 0);
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

void must(cudaError_t status) {
  if (status != cudaSuccess) throw DeviceError(cudaGetErrorString(status));
}

testing::AssertionResult refused(cudaError_t status, std::string_view reason) {
  return contains(cudaGetErrorString(status), {reason});
}

cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  must(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
  return stream;
}

void* new_block(size_t bytes, bool pinned) {
  void* data = nullptr;
  must(pinned ? cudaHostAlloc(&data, bytes, cudaHostAllocMapped) : cudaMalloc(&data, bytes));
  return data;
}

void order(cudaStream_t first, cudaStream_t then) {
  cudaEvent_t event = nullptr;
  must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  must(cudaEventRecord(event, first));
  must(cudaStreamWaitEvent(then, event, 0));
  must(cudaEventDestroy(event));
}

}  // namespace braid::test
