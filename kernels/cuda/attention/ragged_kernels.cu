#include "kernels/cuda/attention/ragged_kernels.h"
#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

/// The rows at which some documents begin, and at which the last of them ends. As a kernel's argument they need no
/// pinned buffer, which the host could not use again before the device had read it.
struct DocumentRows {
  static constexpr int most = block_threads;

  int first;  // the number of the first
  int count;
  int32_t queries[most + 1];
  int32_t keys[most + 1];
};

struct RaggedArrays {
  int32_t* query_lengths;
  int32_t* key_lengths;
  int64_t* query_offsets;
  int64_t* key_offsets;
  int64_t* value_offsets;
  int64_t* output_offsets;
  int64_t* statistics_offsets;
};

/// A thread for each document.
__global__ void documents_kernel(const RaggedArrays to, const DocumentRows rows, const GraphLayout layout) {
  const int own = static_cast<int>(threadIdx.x);
  if (own >= rows.count) return;
  const auto write_offsets = [&](int index) {
    to.query_offsets[rows.first + index] = rows.queries[index] * layout.query_stride;
    to.key_offsets[rows.first + index] = rows.keys[index] * layout.key_stride;
    to.value_offsets[rows.first + index] = rows.keys[index] * layout.value_stride;
    to.output_offsets[rows.first + index] = rows.queries[index] * layout.output_stride;
    to.statistics_offsets[rows.first + index] = rows.queries[index] * layout.heads;
  };
  to.query_lengths[rows.first + own] = rows.queries[own + 1] - rows.queries[own];
  to.key_lengths[rows.first + own] = rows.keys[own + 1] - rows.keys[own];
  write_offsets(own);
  if (own + 1 == rows.count) write_offsets(rows.count);
}

template <bool to_tokens>
__global__ void reorder_statistics_kernel(float* to, const float* from, int64_t tokens, int64_t sequence,
                                          int64_t heads) {
  for_grid<1>(tokens * heads, [&](int64_t by_token) {
    const int64_t token = by_token / heads;
    const int64_t by_head = (token / sequence * heads + by_token % heads) * sequence + token % sequence;
    to[to_tokens ? by_token : by_head] = from[to_tokens ? by_head : by_token];
  });
}

/// A block for each row.
template <class T, int N>
__global__ void clear_rows_kernel(T* matrix, int64_t stride, int columns) {
  for_block<N>(columns, [&](int column) { store(matrix + blockIdx.x * stride + column, Floats<N>{}); });
}

}  // namespace

void describe_documents(cudaStream_t stream, const PortAddresses& ports, const GraphLayout& layout,
                        std::span<const DocumentSpan> documents) {
  const auto lengths = [&](Port port) { return static_cast<int32_t*>(ports.at(port)); };
  const auto offsets = [&](Port port) { return static_cast<int64_t*>(ports.at(port)); };
  const RaggedArrays arrays{lengths(Port::query_lengths),     lengths(Port::key_lengths),
                            offsets(Port::query_offsets),     offsets(Port::key_offsets),
                            offsets(Port::value_offsets),     offsets(Port::output_offsets),
                            offsets(Port::statistics_offsets)};
  for (DocumentRows rows{}; rows.first < layout.batch; rows.first += rows.count) {
    rows.queries[0] = rows.queries[rows.count];
    rows.keys[0] = rows.keys[rows.count];
    rows.count = static_cast<int>(std::min<int64_t>(DocumentRows::most, layout.batch - rows.first));
    for (int i = 0; i < rows.count; ++i) {
      const DocumentSpan next = rows.first + i < std::ssize(documents) ? documents[rows.first + i] : DocumentSpan{};
      rows.queries[i + 1] = rows.queries[i] + static_cast<int32_t>(next.queries);
      rows.keys[i + 1] = rows.keys[i] + static_cast<int32_t>(next.keys);
    }
    launch(documents_kernel, {1, threads_for(rows.count)}, stream, arrays, rows, layout);
  }
}

void statistics_by_token(cudaStream_t stream, Tensor by_token, Tensor by_head) {
  launch(reorder_statistics_kernel<true>, flat_grid(by_token.count()), stream, pointer<float>(by_token),
         pointer<float>(by_head), by_token.rows, by_head.columns, by_token.columns);
}

void statistics_by_head(cudaStream_t stream, Tensor by_head, Tensor by_token) {
  launch(reorder_statistics_kernel<false>, flat_grid(by_token.count()), stream, pointer<float>(by_head),
         pointer<float>(by_token), by_token.rows, by_head.columns, by_token.columns);
}

void clear_rows(cudaStream_t stream, Tensor matrix) {
  dispatch({matrix}, {matrix.columns}, [&]<class T, int N>() {
    launch(clear_rows_kernel<T, N>, row_grid(matrix.rows, matrix.columns / N), stream, pointer<T>(matrix),
           matrix.stride, matrix.columns);
  });
}

}  // namespace braid::cuda
