#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

/// The rows of the whole table that this rank has.
struct Rows {
  int64_t first_id;
  int64_t count;

  /// The local row, or -1.
  __device__ int64_t find(int32_t id) const { return id >= first_id && id < first_id + count ? id - first_id : -1; }
};

/// A block for each token.
template <class T, int N>
__global__ void embedding_kernel(T* y, const int32_t* ids, const T* table, Rows rows, int width, bool add) {
  const int64_t row = rows.find(ids[blockIdx.x]);
  for_block<N>(width, [&](int i) {
    store_or_add(y + int64_t{blockIdx.x} * width + i, row < 0 ? Floats<N>{} : load<N>(table + row * width + i), add);
  });
}

/// A warp for each token (blockIdx.x) and run of columns. The first token with an id adds up all that have it, in
/// order, and the others leave. That is quadratic in the tokens, but at 32 comparisons an instruction it costs far
/// less than one block of the model, and it needs neither atomics nor a sort.
template <class T, int N>
__global__ void embedding_gradient_kernel(float* dtable, const int32_t* ids, const T* dy, Rows rows, int tokens,
                                          int width) {
  const int32_t id = ids[blockIdx.x];
  const int64_t row = rows.find(id);
  if (row < 0) return;
  const int lane = static_cast<int>(threadIdx.x % warp_threads);
  const int column = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * N;
  const bool active = column < width;

  Floats<N> sum{};
  for (int first = 0; first < tokens; first += warp_threads) {
    unsigned matches = __ballot_sync(whole_warp, first + lane < tokens && ids[first + lane] == id);
    for (; matches != 0; matches &= matches - 1) {
      const int token = first + __ffs(static_cast<int>(matches)) - 1;
      if (token < static_cast<int>(blockIdx.x)) return;
      if (!active) continue;
      if (token == static_cast<int>(blockIdx.x)) sum = load<N>(dtable + row * width + column);
      sum = sum + load<N>(dy + int64_t{token} * width + column);
    }
  }
  if (active) store(dtable + row * width + column, sum);
}

}  // namespace

void embedding(const Queue& queue, Tensor y, Tensor ids, Tensor table, int64_t first_id, Write write) {
  dispatch({y, table}, {y.columns}, [&]<class T, int N>() {
    launch(embedding_kernel<T, N>, row_grid(y.rows, y.columns / N), queue.stream, pointer<T>(y), pointer<int32_t>(ids),
           pointer<T>(table), Rows{first_id, table.rows}, y.columns, write == Write::add);
  });
}

void embedding_gradient(const Queue& queue, Tensor dtable, Tensor ids, Tensor dy, int64_t first_id) {
  dispatch({dy, dtable}, {dy.columns}, [&]<class T, int N>() {
    const Grid grid{dy.rows, threads_for(dy.columns / N), ceil_div(dy.columns / N, block_threads)};
    launch(embedding_gradient_kernel<T, N>, grid, queue.stream, pointer<float>(dtable), pointer<int32_t>(ids),
           pointer<T>(dy), Rows{first_id, dtable.rows}, dy.rows, dy.columns);
  });
}

}  // namespace braid::cuda
