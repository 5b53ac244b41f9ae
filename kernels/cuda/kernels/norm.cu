#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

/// A block for each row, which is read from memory once and then from the cache. RMS norm has no bias.
template <class T, int N>
__global__ void norm_kernel(T* y, float* statistics, const T* x, const T* gain, const T* bias, int width, float epsilon,
                            float gain_offset) {
  const int64_t row = blockIdx.x;
  x += row * width;
  const auto mean_of = [&](const auto& term) {
    float sum = 0;
    for_block<N>(width, [&](int column) {
      const Floats<N> values = load<N>(x + column);
      for_lanes<N>([&](int i) { sum += term(values[i]); });
    });
    return block_reduce(sum) / static_cast<float>(width);
  };
  const float mean = bias ? mean_of([](float value) { return value; }) : 0;
  const float reciprocal = 1 / sqrtf(mean_of([&](float value) { return (value - mean) * (value - mean); }) + epsilon);
  if (threadIdx.x == 0) {
    statistics[2 * row] = mean;
    statistics[2 * row + 1] = reciprocal;
  }
  for_block<N>(width, [&](int column) {
    const Floats<N> values = load<N>(x + column);
    const Floats<N> gains = load<N>(gain + column);
    const Floats<N> biases = bias ? load<N>(bias + column) : Floats<N>{};
    store(y + row * width + column,
          tabulate<N>([&](int i) { return (values[i] - mean) * reciprocal * (gains[i] + gain_offset) + biases[i]; }));
  });
}

}  // namespace

void norm(const Queue& queue, Tensor y, Tensor statistics, Tensor x, const NormWeights& weights) {
  const Tensor bias = weights.kind == NormKind::layer ? weights.bias : Tensor{};
  dispatch({y, x, weights.gain, bias}, {x.columns}, [&]<class T, int N>() {
    launch(norm_kernel<T, N>, row_grid(x.rows, x.columns / N), queue.stream, pointer<T>(y), pointer<float>(statistics),
           pointer<T>(x), pointer<T>(weights.gain), pointer<T>(bias), x.columns, weights.epsilon, weights.gain_offset);
  });
}

}  // namespace braid::cuda
