#include "kernels/cuda/kernels/launch.cuh"
#include "kernels/dropout_mask.h"

namespace braid::cuda {
namespace {

/// `residual` may be null.
template <class T, int N>
__global__ void dropout_kernel(T* y, const T* x, const T* residual, int64_t count, const DropoutMask mask) {
  for_grid<N>(count, [&](int64_t index) {
    Floats<N> values = load<N>(x + index);
    if (!mask.keeps_all()) {
      const uint32_t kept = mask.kept(index, N);
      for_lanes<N>([&](int i) { values[i] = (kept >> i & 1) != 0 ? values[i] / mask.keep_probability() : 0; });
    }
    store(y + index, residual ? values + load<N>(residual + index) : values);
  });
}

}  // namespace

void dropout(const Queue& queue, Tensor y, Tensor x, Tensor residual, const Dropout& mask) {
  dispatch({y, x, residual}, {y.count()}, [&]<class T, int N>() {
    launch(dropout_kernel<T, N>, flat_grid(y.count() / N), queue.stream, pointer<T>(y), pointer<T>(x),
           pointer<T>(residual), y.count(), DropoutMask(mask));
  });
}

}  // namespace braid::cuda
