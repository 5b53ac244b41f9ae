#include <cfloat>
#include <cmath>

#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

// Both kernels have a block for each token.

template <class T>
struct LogitRows {
  T* values;
  int64_t stride;
  int width;
  const int32_t* targets;
  int64_t first_id;
  const float* weights;  // may be null

  __device__ T* row() const { return values + blockIdx.x * stride; }
  __device__ bool masked() const { return targets[blockIdx.x] < 0; }
  __device__ float weight() const { return weights ? weights[blockIdx.x] : 1; }
  /// The target's column, or -1.
  __device__ int target() const {
    const int64_t column = targets[blockIdx.x] - first_id;
    return !masked() && 0 <= column && column < width ? static_cast<int>(column) : -1;
  }
};

/// The sum of exp(x - maximum) over the values so far. The maximum starts finite, so that -inf gives no NaN.
struct RunningSoftmax {
  float maximum = -FLT_MAX;
  float sum = 0;

  __device__ void raise(float candidate) {
    if (!(candidate > maximum)) return;
    sum *= expf(maximum - candidate);
    maximum = candidate;
  }
  template <int N>
  __device__ void add(const Floats<N>& values) {
    float largest = values[0];
    for_lanes<N>([&](int i) { largest = fmaxf(largest, values[i]); });
    raise(largest);
    for_lanes<N>([&](int i) { sum += expf(values[i] - maximum); });
  }
};

struct RowStatistics {
  RunningSoftmax softmax;
  float target_logit = 0;
};

// A vocabulary is seldom a whole number of packets, but its rows are padded to start on one. So these kernels take the
// last few columns singly rather than giving up packets.

/// A row's statistics, which every thread gets. All of them have read the row when the first returns.
template <int N, class T>
__device__ RowStatistics read_statistics(const LogitRows<T>& logits) {
  const T* row = logits.row();
  const int packed = logits.width / N * N;
  const float target_logit = logits.target() < 0 ? 0 : static_cast<float>(row[logits.target()]);
  RunningSoftmax own;
  for_block<1>(logits.width - packed, [&](int column) { own.add(load<1>(row + packed + column)); });
  // Backward, so that the gradient's pass starts with what is most likely to be in the cache.
  for_block_backward<N>(packed, [&](int column) { own.add(load<N>(row + column)); });
  own.raise(block_reduce(own.maximum, Maximum{}));
  own.sum = block_reduce(own.sum);
  return {own, target_logit};
}

/// statistics: [ranks, tokens, 3]
__device__ RowStatistics combine_statistics(const float* statistics, int ranks) {
  RowStatistics all;
  for (int rank = 0; rank < ranks; ++rank) {
    const float* part = statistics + (int64_t{rank} * gridDim.x + blockIdx.x) * 3;
    all.softmax.raise(part[0]);
    all.softmax.sum += part[1] * expf(part[0] - all.softmax.maximum);
    all.target_logit += part[2];
  }
  return all;
}

template <class T, int N>
__global__ void softmax_statistics_kernel(float* statistics, const LogitRows<T> logits) {
  const auto [softmax, target_logit] = read_statistics<N>(logits);
  if (threadIdx.x != 0) return;
  float* result = statistics + int64_t{blockIdx.x} * 3;
  result[0] = softmax.sum == 0 ? -INFINITY : softmax.maximum;  // only a row of -inf sums to 0
  result[1] = softmax.sum;
  result[2] = target_logit;
}

template <int N, class T>
__device__ void write_gradient(T* values, int target, float maximum, float reciprocal_sum, float scale) {
  const Floats<N> logits = load<N>(values);
  store(values, tabulate<N>([&](int i) {
          return scale * (expf(logits[i] - maximum) * reciprocal_sum - (i == target ? 1.0F : 0.0F));
        }));
}

constexpr int most_loss_threads = 1024;

/// `statistics` is null if the row is the whole vocabulary.
template <class T, int N>
__global__ void __launch_bounds__(most_loss_threads)
    cross_entropy_kernel(float* losses, const LogitRows<T> logits, const float* statistics, int ranks, float scale) {
  T* row = logits.row();
  const int packed = logits.width / N * N;
  if (logits.masked()) {
    if (threadIdx.x == 0) losses[blockIdx.x] = 0;
    for_block<N>(packed, [&](int column) { store(row + column, Floats<N>{}); });
    for_block<1>(logits.width - packed, [&](int rest) { store(row + packed + rest, Floats<1>{}); });
    return;
  }

  const RowStatistics whole = statistics ? combine_statistics(statistics, ranks) : read_statistics<N>(logits);
  const RunningSoftmax all = whole.softmax;
  if (threadIdx.x == 0) losses[blockIdx.x] = logits.weight() * (logf(all.sum) + (all.maximum - whole.target_logit));

  const int target = logits.target();
  const float reciprocal = 1 / all.sum;
  const float factor = scale * logits.weight();
  for_block<N>(packed,
               [&](int column) { write_gradient<N>(row + column, target - column, all.maximum, reciprocal, factor); });
  for_block<1>(logits.width - packed, [&](int rest) {
    write_gradient<1>(row + packed + rest, target - packed - rest, all.maximum, reciprocal, factor);
  });
}

template <class Body>
void dispatch_rows(const Logits& logits, const Body& body) {
  const Tensor& values = logits.values;
  dispatch({values}, {values.stride}, [&]<class T, int N>() {
    body.template operator()<N>(
        row_grid(values.rows, values.columns / N),
        LogitRows<T>{values.row<T>(), values.stride, static_cast<int>(values.columns), pointer<int32_t>(logits.targets),
                     logits.first_id, pointer<float>(logits.weights)});
  });
}

}  // namespace

void softmax_statistics(const Queue& queue, Tensor statistics, const Logits& logits) {
  dispatch_rows(logits, [&]<int N, class T>(Grid grid, LogitRows<T> rows) {
    launch(softmax_statistics_kernel<T, N>, grid, queue.stream, pointer<float>(statistics), rows);
  });
}

void cross_entropy(const Queue& queue, Tensor losses, const Logits& logits, Tensor statistics, float scale) {
  const int64_t ranks = statistics.rows / std::max<int64_t>(logits.values.rows, 1);
  dispatch_rows(logits, [&]<int N, class T>(Grid grid, LogitRows<T> rows) {
    // A row that is read twice gets a large block. Fewer rows are then in progress, and the L2 cache can keep them.
    if (statistics.empty()) grid.threads = threads_for(rows.width / N / 8, most_loss_threads);
    launch(cross_entropy_kernel<T, N>, grid, queue.stream, pointer<float>(losses), rows, pointer<float>(statistics),
           ranks, scale);
  });
}

}  // namespace braid::cuda
