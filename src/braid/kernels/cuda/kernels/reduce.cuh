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

}  // namespace braid::cuda
