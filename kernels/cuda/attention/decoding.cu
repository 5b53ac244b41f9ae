#include <cfloat>
#include <cmath>

#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

/// A block for each row. `to` is dense.
template <class T, int N>
__global__ void append_kernel(T* to, const T* from, int64_t from_stride, int width) {
  for_block<N>(width, [&](int column) {
    store(to + int64_t{blockIdx.x} * width + column, load<N>(from + blockIdx.x * from_stride + column));
  });
}

template <class T>
struct Decoding {
  T* output;
  const T* queries;
  const T* cache;
  int64_t output_stride;
  int64_t query_stride;
  int past;
  int heads;
  int kv_heads;
  int head_size;
  float scale;
};

/// A block for each token and head (blockIdx.x), and run of output columns. It goes through the keys with an online
/// softmax: first each thread scores one key, and then it sums one column of their values.
template <class T, int N>
__global__ void cached_attention_kernel(const Decoding<T> job) {
  __shared__ float weights[block_threads];
  const int token = static_cast<int>(blockIdx.x) / job.heads;
  const int head = static_cast<int>(blockIdx.x) % job.heads;
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const int column = static_cast<int>(blockIdx.y) * threads + thread;
  const int visible = job.past + token + 1;
  const int64_t stride = int64_t{2} * job.kv_heads * job.head_size;
  const T* query = job.queries + token * job.query_stride + head * job.head_size;
  const T* keys = job.cache + head / (job.heads / job.kv_heads) * job.head_size;
  const T* values = keys + stride / 2;

  float maximum = -FLT_MAX;
  float total = 0;
  float sum = 0;
  for (int first = 0; first < visible; first += threads) {
    float score = -INFINITY;
    if (first + thread < visible) {
      score = 0;
      for (int index = 0; index < job.head_size; index += N) {
        const Floats<N> ours = load<N>(query + index);
        const Floats<N> theirs = load<N>(keys + (first + thread) * stride + index);
        for_lanes<N>([&](int i) { score += ours[i] * theirs[i]; });
      }
      score *= job.scale;
    }
    const float raised = fmaxf(maximum, block_reduce(score, Maximum{}));  // after its barrier, no thread reads weights
    const float factor = expf(maximum - raised);
    maximum = raised;
    weights[thread] = expf(score - maximum);
    total = total * factor + block_reduce(weights[thread]);  // and after this one's, all are written
    sum *= factor;
    for (int key = 0; column < job.head_size && key < threads && first + key < visible; ++key) {
      sum += weights[key] * static_cast<float>(values[(first + key) * stride + column]);
    }
  }
  if (column < job.head_size) {
    store(job.output + token * job.output_stride + head * job.head_size + column, Floats<1>{sum / total});
  }
}

}  // namespace

void cached_attention(const Queue& queue, Tensor output, Tensor cache, Tensor qkv, const AttentionShape& shape) {
  const int64_t past = cache.rows - shape.sequence;
  dispatch({qkv, cache}, {shape.head_size}, [&]<class T, int N>() {
    launch(append_kernel<T, N>, row_grid(shape.sequence, cache.columns / N), queue.stream, cache.row<T>(past),
           qkv.row<T>() + shape.keys().begin, qkv.stride, cache.columns);
    const int64_t threads = threads_for(std::max(cache.rows, shape.head_size));
    launch(cached_attention_kernel<T, N>, {shape.sequence * shape.heads, threads, ceil_div(shape.head_size, threads)},
           queue.stream,
           Decoding<T>{output.row<T>(), qkv.row<T>(), cache.row<T>(), output.stride, qkv.stride, static_cast<int>(past),
                       static_cast<int>(shape.heads), static_cast<int>(shape.kv_heads),
                       static_cast<int>(shape.head_size), 1 / std::sqrt(static_cast<float>(shape.head_size))});
  });
}

}  // namespace braid::cuda
