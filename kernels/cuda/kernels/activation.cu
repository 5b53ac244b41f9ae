#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

/// A block for each row. y: [rows, width], x: [rows, 2 width]
template <class T, int N>
__global__ void swiglu_kernel(T* y, const T* x, int width) {
  const int64_t row = blockIdx.x;
  for_block<N>(width, [&](int column) {
    const Floats<N> gate = load<N>(x + 2 * row * width + column);
    const Floats<N> up = load<N>(x + (2 * row + 1) * width + column);
    store(y + row * width + column, tabulate<N>([&](int i) { return gate[i] * sigmoid(gate[i]) * up[i]; }));
  });
}

template <class T, int N>
__global__ void swiglu_gradient_kernel(T* dx, const T* dy, const T* x, int width) {
  const int64_t row = blockIdx.x;
  for_block<N>(width, [&](int column) {
    const int64_t offset = 2 * row * width + column;
    const Floats<N> gate = load<N>(x + offset);
    const Floats<N> up = load<N>(x + offset + width);
    const Floats<N> given = load<N>(dy + row * width + column);
    const Floats<N> open = tabulate<N>([&](int i) { return sigmoid(gate[i]); });
    store(dx + offset, tabulate<N>([&](int i) { return given[i] * up[i] * open[i] * (1 + gate[i] * (1 - open[i])); }));
    store(dx + offset + width, tabulate<N>([&](int i) { return given[i] * gate[i] * open[i]; }));
  });
}

// (1 + tanh u) / 2 = sigmoid(2u), so GELU is x sigmoid(slope (x + cubic x³)).
constexpr float gelu_slope = 1.5957691216F;  // 2 sqrt(2 / π)
constexpr float gelu_cubic = 0.044715F;

__device__ float gelu_gate(float x) { return sigmoid(gelu_slope * (x + gelu_cubic * x * x * x)); }

__device__ float gelu_derivative(float x) {
  const float gate = gelu_gate(x);
  return gate + x * gate * (1 - gate) * gelu_slope * (1 + 3 * gelu_cubic * x * x);
}

template <class T, int N>
__global__ void gelu_kernel(T* y, const T* x, int64_t count) {
  for_grid<N>(count, [&](int64_t index) {
    const Floats<N> values = load<N>(x + index);
    store(y + index, tabulate<N>([&](int i) { return values[i] * gelu_gate(values[i]); }));
  });
}

template <class T, int N>
__global__ void gelu_gradient_kernel(T* dx, const T* dy, const T* x, int64_t count) {
  for_grid<N>(count, [&](int64_t index) {
    const Floats<N> values = load<N>(x + index);
    const Floats<N> given = load<N>(dy + index);
    store(dx + index, tabulate<N>([&](int i) { return given[i] * gelu_derivative(values[i]); }));
  });
}

}  // namespace

void swiglu(const Queue& queue, Tensor y, Tensor x) {
  dispatch({y, x}, {y.columns}, [&]<class T, int N>() {
    launch(swiglu_kernel<T, N>, row_grid(y.rows, y.columns / N), queue.stream, pointer<T>(y), pointer<T>(x), y.columns);
  });
}

void swiglu_gradient(const Queue& queue, Tensor dx, Tensor dy, Tensor x) {
  dispatch({dx, dy, x}, {dy.columns}, [&]<class T, int N>() {
    launch(swiglu_gradient_kernel<T, N>, row_grid(dy.rows, dy.columns / N), queue.stream, pointer<T>(dx),
           pointer<T>(dy), pointer<T>(x), dy.columns);
  });
}

void gelu(const Queue& queue, Tensor y, Tensor x) {
  dispatch({y, x}, {x.count()}, [&]<class T, int N>() {
    launch(gelu_kernel<T, N>, flat_grid(x.count() / N), queue.stream, pointer<T>(y), pointer<T>(x), x.count());
  });
}

void gelu_gradient(const Queue& queue, Tensor dx, Tensor dy, Tensor x) {
  dispatch({dx, dy, x}, {x.count()}, [&]<class T, int N>() {
    launch(gelu_gradient_kernel<T, N>, flat_grid(x.count() / N), queue.stream, pointer<T>(dx), pointer<T>(dy),
           pointer<T>(x), x.count());
  });
}

}  // namespace braid::cuda
