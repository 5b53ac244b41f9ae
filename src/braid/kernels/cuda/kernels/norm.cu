#include "braid/kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

/// A block for each row, which is read from memory once and then from the cache. RMS norm has no bias.
template <class T, int N>
__global__ void norm_kernel(T* y, float* statistics, const T* x, const T* gain, const T* bias, int width,
                            float epsilon) {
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
          tabulate<N>([&](int i) { return (values[i] - mean) * reciprocal * gains[i] + biases[i]; }));
  });
}

constexpr int band_rows = block_threads / warp_threads;

template <class T>
struct NormBackward {
  T* dx;
  float* gain_sums;  // [bands, width]
  float* bias_sums;  // the same, or null for RMS norm
  const T* dy;
  const T* residual;  // may be null
  const T* x;
  const float* statistics;
  const T* gain;
  int64_t rows;
  int width;
};

/// What a row's input gradient needs to know of the whole row.
struct RowTerms {
  float mean;
  float reciprocal;
  float through_mean;
  float through_deviation;
};

/// A warp's work.
template <int N, class T>
__device__ RowTerms row_terms(const NormBackward<T>& job, int64_t row) {
  RowTerms terms{job.statistics[2 * row], job.statistics[2 * row + 1], 0, 0};
#pragma unroll 2
  for (int column = static_cast<int>(threadIdx.x % warp_threads) * N; column < job.width; column += warp_threads * N) {
    const Floats<N> x = load<N>(job.x + row * job.width + column);
    const Floats<N> dy = load<N>(job.dy + row * job.width + column);
    const Floats<N> gain = load<N>(job.gain + column);
    for_lanes<N>([&](int i) {
      terms.through_mean += dy[i] * gain[i];
      terms.through_deviation += dy[i] * gain[i] * ((x[i] - terms.mean) * terms.reciprocal);
    });
  }
  const auto width = static_cast<float>(job.width);
  terms.through_mean = job.bias_sums ? warp_reduce(terms.through_mean) / width : 0;
  terms.through_deviation = warp_reduce(terms.through_deviation) / width;
  return terms;
}

/// A block for each band of rows. First each warp reduces one row. Then each thread goes down its columns, reading
/// from the cache, writes dx, and sums the band's share of the parameters' gradients in registers.
template <class T, int N>
__global__ void norm_gradient_kernel(const NormBackward<T> job) {
  __shared__ RowTerms of_rows[band_rows];
  const int64_t first = int64_t{blockIdx.x} * band_rows;
  const int count = job.rows - first < band_rows ? static_cast<int>(job.rows - first) : band_rows;
  if (const int warp = static_cast<int>(threadIdx.x / warp_threads); warp < count) {
    const RowTerms terms = row_terms<N>(job, first + warp);
    if (threadIdx.x % warp_threads == 0) of_rows[warp] = terms;
  }
  __syncthreads();

  for (int column = static_cast<int>(threadIdx.x) * N; column < job.width; column += block_threads * N) {
    const Floats<N> gain = load<N>(job.gain + column);
    Floats<N> dgain{};
    Floats<N> dbias{};
    for (int row = 0; row < count; ++row) {
      const RowTerms terms = of_rows[row];
      const int64_t offset = (first + row) * job.width + column;
      const Floats<N> x = load<N>(job.x + offset);
      const Floats<N> dy = load<N>(job.dy + offset);
      Floats<N> dx = job.residual ? load<N>(job.residual + offset) : Floats<N>{};
      for_lanes<N>([&](int i) {
        const float normal = (x[i] - terms.mean) * terms.reciprocal;
        dx[i] += (dy[i] * gain[i] - terms.through_mean - normal * terms.through_deviation) * terms.reciprocal;
        dgain[i] += dy[i] * normal;
        dbias[i] += dy[i];
      });
      store(job.dx + offset, dx);
    }
    const int64_t offset = int64_t{blockIdx.x} * job.width + column;
    store(job.gain_sums + offset, dgain);
    if (job.bias_sums) store(job.bias_sums + offset, dbias);
  }
}

}  // namespace

void norm(const Queue& queue, Tensor y, Tensor statistics, Tensor x, const NormWeights& weights) {
  const Tensor bias = weights.kind == NormKind::layer ? weights.bias : Tensor{};
  dispatch({y, x, weights.gain, bias}, {x.columns}, [&]<class T, int N>() {
    launch(norm_kernel<T, N>, row_grid(x.rows, x.columns / N), queue.stream, pointer<T>(y), pointer<float>(statistics),
           pointer<T>(x), pointer<T>(weights.gain), pointer<T>(bias), x.columns, weights.epsilon);
  });
}

void norm_gradient(const Queue& queue, const NormGradients& gradients, Tensor dy, Tensor residual, Tensor x,
                   Tensor statistics, const NormWeights& weights) {
  const bool centred = weights.kind == NormKind::layer;
  const int64_t bands = ceil_div(x.rows, band_rows);
  const int64_t sums = bands * x.columns;
  auto* scratch = queue.workspace.reserve<float>(sum_rows_scratch(x.columns) + (centred ? 2 : 1) * sums);
  float* gain_sums = scratch + sum_rows_scratch(x.columns);
  float* bias_sums = centred ? gain_sums + sums : nullptr;

  dispatch({x, gradients.input, dy, residual, weights.gain}, {x.columns}, [&]<class T, int N>() {
    launch(norm_gradient_kernel<T, N>, {bands, block_threads}, queue.stream,
           NormBackward<T>{pointer<T>(gradients.input), gain_sums, bias_sums, pointer<T>(dy), pointer<T>(residual),
                           pointer<T>(x), pointer<float>(statistics), pointer<T>(weights.gain), x.rows,
                           static_cast<int>(x.columns)});
  });
  const auto finish = [&](Tensor gradient, float* band_sums) {
    sum_rows(queue.stream, gradient, Tensor::matrix(band_sums, DType::f32, bands, x.columns), gradients.write, scratch);
  };
  finish(gradients.gain, gain_sums);
  if (centred) finish(gradients.bias, bias_sums);
}

}  // namespace braid::cuda
