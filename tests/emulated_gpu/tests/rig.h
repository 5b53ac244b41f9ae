#pragma once

#include <functional>
#include <vector>

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include "tests/emulated_gpu/counts.h"
#include "tests/support/errors.h"

namespace braid::test {

/// Runs `body` in forked processes, since CUDA's state and its failures last as long as a process. A failed assertion,
/// a crash or a missed deadline in any of them fails the calling test.
void in_processes(int count, const std::function<void(int rank)>& body);

/// Defines a test whose body has a process, and so a driver, of its own.
#define ISOLATED_TEST(suite, name)                        \
  void suite##name();                                     \
  TEST(suite, name) {                                     \
    in_processes(1, [](int /*rank*/) { suite##name(); }); \
  }                                                       \
  void suite##name()

/// Throws unless the call has succeeded.
void must(cudaError_t status);
testing::AssertionResult refused(cudaError_t status, std::string_view reason);

// Nothing is freed before the process ends.

cudaStream_t new_stream();
void* new_block(size_t bytes, bool pinned);
void order(cudaStream_t first, cudaStream_t then);

template <class T = float>
T* on_device(size_t count) {
  return static_cast<T*>(new_block(count * sizeof(T), false));
}

template <class T = float>
T* pinned(size_t count) {
  return static_cast<T*>(new_block(count * sizeof(T), true));
}

template <class T = float>
T* upload(cudaStream_t stream, const std::vector<T>& values) {
  T* staging = pinned<T>(values.size());
  std::copy(values.begin(), values.end(), staging);
  T* data = on_device<T>(values.size());
  must(cudaMemcpyAsync(data, staging, values.size() * sizeof(T), cudaMemcpyHostToDevice, stream));
  return data;
}

template <class T>
std::vector<T> download(cudaStream_t stream, const T* data, size_t count) {
  T* staging = pinned<T>(count);
  must(cudaMemcpyAsync(staging, data, count * sizeof(T), cudaMemcpyDeviceToHost, stream));
  must(cudaStreamSynchronize(stream));
  return {staging, staging + count};
}

using Values = std::vector<float>;

}  // namespace braid::test
