#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

constexpr int most_norm_threads = 512;

/// What one thread needs of a row.
template <class T, int N>
struct RowPart {
  Prefetched<T, N> x, dy, residual;
  float mean, reciprocal;
};

template <class T>
struct NormBackward {
  T* dx;
  float* band_sums;  // [bands, width] for the gain, and then for a layer norm's bias
  const T* dy;
  const T* residual;  // may be null
  const T* x;
  const float* statistics;
  const T* gain;
  int64_t rows;
  int width;
  float gain_offset;

  template <int N, bool centred>
  __device__ Floats<N> gains_at(int column) const {
    const Floats<N> stored = load<N>(gain + column);
    return tabulate<N>([&](int i) { return centred ? stored[i] : stored[i] + gain_offset; });
  }

  /// What lies outside the matrix is zero.
  template <int N>
  __device__ RowPart<T, N> fetch_part(int64_t row, int column) const {
    RowPart<T, N> part{};
    if (row >= rows) return part;
    part.mean = statistics[2 * row];
    part.reciprocal = statistics[2 * row + 1];
    if (column >= width) return part;
    part.x.request(x + row * width + column);
    part.dy.request(dy + row * width + column);
    if (residual) part.residual.request(residual + row * width + column);
    return part;
  }
};

/// A block goes down one of gridDim.y bands of interleaved rows, and each thread keeps to one packet of columns. So a
/// row is read once, while the one before it is reduced, and the parameters' gradients are summed in registers.
/// If a row is too wide for that, gridDim.x blocks share it, and each reads the others' columns for the row's sums.
template <class T, int N, bool centred>
__global__ void __launch_bounds__(most_norm_threads) norm_gradient_kernel(const NormBackward<T> job) {
  const int column = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x) * N;
  const bool active = column < job.width;
  const Floats<N> gain = active ? job.template gains_at<N, centred>(column) : Floats<N>{};
  Floats<N> dgain{};
  Floats<N> dbias{};
  RowPart<T, N> next = job.template fetch_part<N>(blockIdx.y, column);
  for (int64_t row = blockIdx.y; row < job.rows; row += gridDim.y) {
    const RowPart<T, N> own = next;
    next = job.template fetch_part<N>(row + gridDim.y, column);
    const auto normalise = [&](const Floats<N>& x) {
      return tabulate<N>([&](int i) { return (x[i] - own.mean) * own.reciprocal; });
    };
    const Floats<N> normal = normalise(own.x.values());
    const Floats<N> dy = own.dy.values();

    float through_mean = 0;
    float through_deviation = 0;
    const auto add_terms = [&](const Floats<N>& normals, const Floats<N>& given, const Floats<N>& gains) {
      for_lanes<N>([&](int i) {
        through_mean += given[i] * gains[i];
        through_deviation += given[i] * gains[i] * normals[i];
      });
    };
    add_terms(normal, dy, gain);
#pragma unroll 1
    for (int other = static_cast<int>(threadIdx.x) * N; other < job.width; other += static_cast<int>(blockDim.x) * N) {
      if (other == column) continue;
      const int64_t offset = row * job.width + other;
      add_terms(normalise(load<N>(job.x + offset)), load<N>(job.dy + offset), job.template gains_at<N, centred>(other));
    }
    through_mean = centred ? block_reduce(through_mean) / static_cast<float>(job.width) : 0;
    through_deviation = block_reduce(through_deviation) / static_cast<float>(job.width);

    Floats<N> dx = own.residual.values();
    for_lanes<N>([&](int i) {
      dx[i] += (dy[i] * gain[i] - through_mean - normal[i] * through_deviation) * own.reciprocal;
      dgain[i] += dy[i] * normal[i];
      dbias[i] += dy[i];
    });
    if (active) store(job.dx + row * job.width + column, dx);
  }
  if (!active) return;
  store(job.band_sums + int64_t{blockIdx.y} * job.width + column, dgain);
  if (centred) store(job.band_sums + int64_t{gridDim.y + blockIdx.y} * job.width + column, dbias);
}

constexpr int strip_columns = 8;  // 32 bytes, the cache's unit, so that as many blocks work as can

/// A block for each strip of columns, of the gain or (blockIdx.y) the bias. The bands' sums are still in the cache.
__global__ void add_bands_kernel(float* dgain, float* dbias, const float* band_sums, int bands, int width, bool add) {
  __shared__ float of_threads[block_threads];
  const int column = static_cast<int>(blockIdx.x * strip_columns + threadIdx.x % strip_columns);
  const int step = static_cast<int>(blockDim.x / strip_columns);
  Floats<1> sum{};
  if (column < width) {
#pragma unroll 8
    for (int band = static_cast<int>(threadIdx.x / strip_columns); band < bands; band += step) {
      sum = sum + load<1>(band_sums + (int64_t{blockIdx.y} * bands + band) * width + column);
    }
  }
  of_threads[threadIdx.x] = sum[0];
  __syncthreads();
  if (threadIdx.x >= strip_columns || column >= width) return;
  for (int other = 1; other < step; ++other) sum[0] += of_threads[other * strip_columns + threadIdx.x];
  store_or_add((blockIdx.y == 0 ? dgain : dbias) + column, sum, add);
}

/// Each band costs a row of sums, so there are only enough to fill a large card. That their number does not depend on
/// the card keeps the bits the same on all.
Grid band_grid(int64_t rows, int64_t packets) {
  constexpr int64_t filling_threads = int64_t{1} << 18;
  constexpr int64_t least_rows = 8;
  const int64_t blocks = std::max<int64_t>(1, ceil_div(packets, most_norm_threads));
  const int64_t threads = threads_for(ceil_div(packets, blocks), most_norm_threads);
  return {blocks, threads, std::min(ceil_div(rows, least_rows), ceil_div(filling_threads, blocks * threads))};
}

}  // namespace

void norm_gradient(const Queue& queue, const NormGradients& gradients, Tensor dy, Tensor residual, Tensor x,
                   Tensor statistics, const NormWeights& weights) {
  const bool centred = weights.kind == NormKind::layer;
  const int64_t vectors = centred ? 2 : 1;
  int64_t bands = 0;
  float* band_sums = nullptr;
  dispatch({x, gradients.input, dy, residual, weights.gain}, {x.columns}, [&]<class T, int N>() {
    const Grid grid = band_grid(x.rows, x.columns / N);
    bands = grid.layers;
    band_sums = queue.workspace.reserve<float>(vectors * bands * x.columns);
    launch(centred ? norm_gradient_kernel<T, N, true> : norm_gradient_kernel<T, N, false>, grid, queue.stream,
           NormBackward<T>{pointer<T>(gradients.input), band_sums, pointer<T>(dy), pointer<T>(residual), pointer<T>(x),
                           pointer<float>(statistics), pointer<T>(weights.gain), x.rows, static_cast<int>(x.columns),
                           weights.gain_offset});
  });
  launch(add_bands_kernel, {ceil_div(x.columns, strip_columns), threads_for(bands * strip_columns / 4), vectors},
         queue.stream, pointer<float>(gradients.gain), pointer<float>(gradients.bias), band_sums, bands, x.columns,
         gradients.write == Write::add);
}

}  // namespace braid::cuda
