#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// An activation is x times its gate(x). chain() multiplies a gradient by its slope, given that gate.

struct Silu {
  static __device__ float gate(float x) { return sigmoid(x); }
  static __device__ float chain(float given, float x, float open) { return given * open * (1 + x * (1 - open)); }
};

/// (1 + tanh u) / 2 = sigmoid(2u), so GELU is x sigmoid(slope (x + cubic x³)).
struct Gelu {
  static constexpr float slope = 1.5957691216F;  // 2 sqrt(2 / π)
  static constexpr float cubic = 0.044715F;

  static __device__ float gate(float x) { return sigmoid(slope * (x + cubic * x * x * x)); }
  static __device__ float chain(float given, float x, float open) {
    return given * (open + x * open * (1 - open) * slope * (1 + 3 * cubic * x * x));
  }
};

/// A block for each row. y: [rows, width], x: [rows, 2 width]
template <class Activation, class T, int N>
__global__ void gated_kernel(T* y, const T* x, int width) {
  const int64_t row = blockIdx.x;
  for_block<N>(width, [&](int column) {
    const Floats<N> gate = load<N>(x + 2 * row * width + column);
    const Floats<N> up = load<N>(x + (2 * row + 1) * width + column);
    store(y + row * width + column, tabulate<N>([&](int i) { return gate[i] * Activation::gate(gate[i]) * up[i]; }));
  });
}

template <class Activation, class T, int N>
__global__ void gated_gradient_kernel(T* dx, const T* dy, const T* x, int width) {
  const int64_t row = blockIdx.x;
  for_block<N>(width, [&](int column) {
    const int64_t offset = 2 * row * width + column;
    const Floats<N> gate = load<N>(x + offset);
    const Floats<N> up = load<N>(x + offset + width);
    const Floats<N> given = load<N>(dy + row * width + column);
    const Floats<N> open = tabulate<N>([&](int i) { return Activation::gate(gate[i]); });
    store(dx + offset, tabulate<N>([&](int i) { return Activation::chain(given[i] * up[i], gate[i], open[i]); }));
    store(dx + offset + width, tabulate<N>([&](int i) { return given[i] * gate[i] * open[i]; }));
  });
}

template <class T, int N>
__global__ void gelu_kernel(T* y, const T* x, int64_t count) {
  for_grid<N>(count, [&](int64_t index) {
    const Floats<N> values = load<N>(x + index);
    store(y + index, tabulate<N>([&](int i) { return values[i] * Gelu::gate(values[i]); }));
  });
}

template <class T, int N>
__global__ void gelu_gradient_kernel(T* dx, const T* dy, const T* x, int64_t count) {
  for_grid<N>(count, [&](int64_t index) {
    const Floats<N> values = load<N>(x + index);
    const Floats<N> given = load<N>(dy + index);
    store(dx + index, tabulate<N>([&](int i) { return Gelu::chain(given[i], values[i], Gelu::gate(values[i])); }));
  });
}

template <class T, int N>
__global__ void scale_kernel(T* y, const T* x, int64_t count, float factor) {
  for_grid<N>(count, [&](int64_t index) {
    const Floats<N> values = load<N>(x + index);
    store(y + index, tabulate<N>([&](int i) { return values[i] * factor; }));
  });
}

template <class Activation>
void gated(const Queue& queue, Tensor y, Tensor x) {
  dispatch({y, x}, {y.columns}, [&]<class T, int N>() {
    launch(gated_kernel<Activation, T, N>, row_grid(y.rows, y.columns / N), queue.stream, pointer<T>(y), pointer<T>(x),
           y.columns);
  });
}

template <class Activation>
void gated_gradient(const Queue& queue, Tensor dx, Tensor dy, Tensor x) {
  dispatch({dx, dy, x}, {dy.columns}, [&]<class T, int N>() {
    launch(gated_gradient_kernel<Activation, T, N>, row_grid(dy.rows, dy.columns / N), queue.stream, pointer<T>(dx),
           pointer<T>(dy), pointer<T>(x), dy.columns);
  });
}

}  // namespace

void swiglu(const Queue& queue, Tensor y, Tensor x) { gated<Silu>(queue, y, x); }
void swiglu_gradient(const Queue& queue, Tensor dx, Tensor dy, Tensor x) { gated_gradient<Silu>(queue, dx, dy, x); }
void geglu(const Queue& queue, Tensor y, Tensor x) { gated<Gelu>(queue, y, x); }
void geglu_gradient(const Queue& queue, Tensor dx, Tensor dy, Tensor x) { gated_gradient<Gelu>(queue, dx, dy, x); }

void scale(const Queue& queue, Tensor y, Tensor x, float factor) {
  dispatch({y, x}, {x.count()}, [&]<class T, int N>() {
    launch(scale_kernel<T, N>, flat_grid(x.count() / N), queue.stream, pointer<T>(y), pointer<T>(x), x.count(), factor);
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
