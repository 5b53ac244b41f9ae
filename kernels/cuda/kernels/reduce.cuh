#pragma once

#include <cuda_runtime.h>

namespace braid::cuda {

// Reductions in a fixed order, with no atomics. Every thread takes part, and every thread gets the result.

inline constexpr int warp_threads = 32;
inline constexpr unsigned whole_warp = 0xffffffff;

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// Drops NaN, which the sum of exponentials that follows it then meets anyway.
struct Maximum {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <class T, class Combine = Sum>
__device__ __forceinline__ T warp_reduce(T value, Combine combine = {}) {
#pragma unroll
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
  }
  return value;
}

/// For a one-dimensional block of whole warps.
template <class T, class Combine = Sum>
__device__ __forceinline__ T block_reduce(T value, Combine combine = {}) {
  __shared__ T of_warps[warp_threads];
  value = warp_reduce(value, combine);
  if (threadIdx.x % warp_threads == 0) of_warps[threadIdx.x / warp_threads] = value;
  __syncthreads();
  value = of_warps[0];
  for (unsigned warp = 1; warp < blockDim.x / warp_threads; ++warp) value = combine(value, of_warps[warp]);
  __syncthreads();  // the next reduction writes the same array
  return value;
}

struct Scan {
  int before;  ///< The sum over the threads before this one.
  int total;
};

/// For a one-dimensional block of whole warps.
__device__ __forceinline__ Scan block_scan(int value) {
  __shared__ int of_warps[warp_threads];
  const unsigned lane = threadIdx.x % warp_threads;
  int through = value;
#pragma unroll
  for (unsigned distance = 1; distance < warp_threads; distance *= 2) {
    const int lower = __shfl_up_sync(whole_warp, through, distance);
    if (lane >= distance) through += lower;
  }
  if (lane == warp_threads - 1) of_warps[threadIdx.x / warp_threads] = through;
  __syncthreads();
  Scan scan{through - value, 0};
  for (unsigned warp = 0; warp < blockDim.x / warp_threads; ++warp) {
    if (warp < threadIdx.x / warp_threads) scan.before += of_warps[warp];
    scan.total += of_warps[warp];
  }
  __syncthreads();  // the next scan writes the same array
  return scan;
}

}  // namespace braid::cuda
