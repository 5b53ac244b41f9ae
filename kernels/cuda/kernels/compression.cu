#include "kernels/compression.h"
#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

// A word of codes stands for four values. They move as one packet if N is 4, and singly if it is 1.

template <int N>
__device__ __forceinline__ Floats<4> load_four(const float* address) {
  return N == 4 ? load<4>(address) : tabulate<4>([&](int i) { return address[i]; });
}

template <int N>
__device__ __forceinline__ void store_four(float* address, const Floats<4>& values) {
  if (N == 4) return store(address, values);
  for_lanes<4>([&](int i) { address[i] = values[i]; });
}

__device__ __forceinline__ float with_one_nan(float value) { return isnan(value) ? __int_as_float(nan_bits) : value; }

/// Returns the word of their codes, and leaves what those miss.
__device__ __forceinline__ uint32_t encode(Floats<4>& values, float scale) {
  uint32_t word = 0;
  for_lanes<4>([&](int i) {
    // A denormal scale has so few digits that a quotient can pass the largest code.
    const float quotient = fminf(fmaxf(values[i] / (scale == 0 ? 1 : scale), -largest_code), largest_code);
    const int code = __float2int_rn(quotient);
    word |= uint32_t{static_cast<uint8_t>(code)} << (8 * i);
    values[i] -= __fmul_rn(static_cast<float>(code), scale);
  });
  return word;
}

constexpr int words_a_lane = quantized_block / 4 / warp_threads;

/// A warp for each block of values, which it holds in registers.
template <int N>
__global__ void quantize_kernel(uint32_t* packed, float* values, int64_t count, const double* guard) {
  const bool sound = isfinite(*guard);
  const unsigned lane = threadIdx.x % warp_threads;
  for_grid<4 * words_a_lane>(count, [&](int64_t index) {
    const int64_t block = index / quantized_block;
    float* own = values + block * quantized_block + 4 * lane;
    Floats<4> held[words_a_lane];
    int32_t largest = sound ? 0 : nan_bits;
    for_lanes<words_a_lane>([&](int word) {
      held[word] = load_four<N>(own + 4 * warp_threads * word);
      for_lanes<4>([&](int i) { largest = std::max(largest, __float_as_int(held[word][i]) & magnitude_mask); });
    });
    largest = warp_reduce(largest, [](int32_t a, int32_t b) { return std::max(a, b); });
    const bool finite = largest < infinity_bits;
    const float scale = __int_as_float(largest) / largest_code;

    uint32_t* words = packed + block * quantized_words;
    if (lane == 0) words[0] = finite ? __float_as_int(scale) : nan_bits;
    for_lanes<words_a_lane>([&](int word) {
      words[1 + warp_threads * word + lane] = finite ? encode(held[word], scale) : 0;
      if (finite) store_four<N>(own + 4 * warp_threads * word, held[word]);
    });
  });
}

template <int N>
__global__ void dequantize_kernel(float* to, const int32_t* packed, int64_t count, bool add) {
  for_grid<4>(count, [&](int64_t index) {
    const int32_t* words = packed + index / quantized_block * quantized_words;
    const float scale = __int_as_float(words[0]);
    const int32_t codes = words[1 + index % quantized_block / 4];
    Floats<4> values = tabulate<4>([&](int i) { return __fmul_rn(static_cast<int8_t>(codes >> (8 * i)), scale); });
    if (add) values = load_four<N>(to + index) + values;
    store_four<N>(to + index, tabulate<4>([&](int i) { return with_one_nan(values[i]); }));
  });
}

/// No two entries have the same index.
__global__ void add_entries_kernel(float* to, const int32_t* entries, int64_t count) {
  for_grid<1>(count, [&](int64_t place) {
    float& target = to[entries[2 * place]];
    target = with_one_nan(target + __int_as_float(entries[2 * place + 1]));
  });
}

}  // namespace

void quantize(const Queue& queue, Tensor packed, Tensor values, Tensor guard) {
  with_width<4>({values}, {}, [&]<int N>() {
    launch(quantize_kernel<N>, flat_grid(values.count() / 4 / words_a_lane), queue.stream, pointer<uint32_t>(packed),
           pointer<float>(values), values.count(), pointer<double>(guard));
  });
}

void dequantize(const Queue& queue, Tensor to, Tensor packed, Write write) {
  with_width<4>({to}, {}, [&]<int N>() {
    launch(dequantize_kernel<N>, flat_grid(to.count() / 4), queue.stream, pointer<float>(to), pointer<int32_t>(packed),
           to.count(), write == Write::add);
  });
}

void add_entries(const Queue& queue, Tensor to, Tensor entries) {
  const int64_t count = entries.count() / 2;
  launch(add_entries_kernel, flat_grid(count), queue.stream, pointer<float>(to), pointer<int32_t>(entries), count);
}

}  // namespace braid::cuda
