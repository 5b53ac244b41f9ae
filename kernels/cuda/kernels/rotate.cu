#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

/// A block for each token, which has `pairs` pairs in heads of 2 `half` elements.
template <class T, int N>
__global__ void rotate_kernel(T* x, int64_t stride, const int32_t* positions, const float* table, int pairs, int half,
                              float direction) {
  const float* angles = table + int64_t{positions[blockIdx.x]} * 2 * half;
  for_block<N>(pairs, [&](int pair) {
    const int within = pair % half;
    T* low = x + blockIdx.x * stride + 2 * (pair - within) + within;
    const Floats<N> a = load<N>(low);
    const Floats<N> b = load<N>(low + half);
    const Floats<N> cosine = load<N>(angles + within);
    const Floats<N> sine = load<N>(angles + half + within);
    store(low, tabulate<N>([&](int i) { return a[i] * cosine[i] - b[i] * (direction * sine[i]); }));
    store(low + half, tabulate<N>([&](int i) { return b[i] * cosine[i] + a[i] * (direction * sine[i]); }));
  });
}

}  // namespace

void rotate(const Queue& queue, Tensor x, Tensor positions, Tensor table, bool inverse) {
  const int64_t half = table.columns / 2;
  dispatch({x, table}, {half}, [&]<class T, int N>() {
    launch(rotate_kernel<T, N>, row_grid(x.rows, x.columns / 2 / N), queue.stream, pointer<T>(x), x.stride,
           pointer<int32_t>(positions), pointer<float>(table), x.columns / 2, half, inverse ? -1 : 1);
  });
}

}  // namespace braid::cuda
