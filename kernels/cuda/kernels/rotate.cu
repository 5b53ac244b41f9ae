#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

/// The tables of Operators::rotate(), whose rows have `half` cosines and as many sines.
struct RotaryRows {
  const float* table;
  const float* fine;
  const float* coarse;
  int table_rows;
  int fine_rows;
  int half;
};

/// A block for each token, which has `pairs` pairs in all of its heads.
template <class T, int N>
__global__ void rotate_kernel(T* x, int64_t stride, const int32_t* positions, const RotaryRows rows, int pairs,
                              int head_size, float direction) {
  const int half = rows.half;
  const int position = positions[blockIdx.x];
  const bool far = position >= rows.table_rows;
  const float* angles =
      far ? rows.fine + int64_t{position % rows.fine_rows} * 2 * half : rows.table + int64_t{position} * 2 * half;
  const float* more = far ? rows.coarse + int64_t{position / rows.fine_rows} * 2 * half : nullptr;
  for_block<N>(pairs, [&](int pair) {
    const int within = pair % half;
    T* low = x + blockIdx.x * stride + pair / half * head_size + within;
    const Floats<N> a = load<N>(low);
    const Floats<N> b = load<N>(low + half);
    Floats<N> cosine = load<N>(angles + within);
    Floats<N> sine = load<N>(angles + half + within);
    if (more) {
      const Floats<N> more_cosine = load<N>(more + within);
      const Floats<N> more_sine = load<N>(more + half + within);
      for_lanes<N>([&](int i) {
        const float cosine_of_sum = cosine[i] * more_cosine[i] - sine[i] * more_sine[i];
        sine[i] = sine[i] * more_cosine[i] + cosine[i] * more_sine[i];
        cosine[i] = cosine_of_sum;
      });
    }
    store(low, tabulate<N>([&](int i) { return a[i] * cosine[i] - b[i] * (direction * sine[i]); }));
    store(low + half, tabulate<N>([&](int i) { return b[i] * cosine[i] + a[i] * (direction * sine[i]); }));
  });
}

}  // namespace

void rotate(const Queue& queue, Tensor x, Tensor positions, Tensor table, bool inverse, const RotaryOptions& options) {
  const int64_t half = table.columns / 2;
  const int64_t head_size = options.head_size > 0 ? options.head_size : table.columns;
  const int64_t pairs = x.columns / head_size * half;
  const RotaryRows rows{.table = pointer<float>(table),
                        .fine = pointer<float>(options.fine),
                        .coarse = pointer<float>(options.coarse),
                        .table_rows = static_cast<int>(table.rows),
                        .fine_rows = static_cast<int>(options.fine.rows),
                        .half = static_cast<int>(half)};
  dispatch({x, table, options.fine, options.coarse}, {half, head_size}, [&]<class T, int N>() {
    launch(rotate_kernel<T, N>, row_grid(x.rows, pairs / N), queue.stream, pointer<T>(x), x.stride,
           pointer<int32_t>(positions), rows, pairs, head_size, inverse ? -1 : 1);
  });
}

}  // namespace braid::cuda
