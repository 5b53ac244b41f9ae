// In place of cudnn.cpp: attention as a GraphLayout describes it, computed naively. It takes every row from the
// addresses, lengths and offsets that it is given, and refuses those that cuDNN's manual does not allow.

#include <cmath>
#include <cstdlib>
#include <vector>

#include "kernels/cuda/attention/fused_graph.h"
#include "tests/emulated_gpu/runtime/driver.h"

namespace braid::cuda {
namespace {

using emulated::demand;
using enum Port;

/// One head of one sequence, in one tensor.
template <class T>
struct HeadRows {
  T* first;
  int64_t stride;

  float at(int64_t row, int64_t column) const { return static_cast<float>(first[row * stride + column]); }
  void set(int64_t row, int64_t column, float value) const { first[row * stride + column] = T(value); }
};

/// One sequence of one run of a graph.
class Sequence {
 public:
  Sequence(const GraphLayout& layout, const PortAddresses& ports, int64_t index)
      : layout_(layout),
        ports_(ports),
        index_(index),
        queries_(layout.ragged() ? array<int32_t>(query_lengths)[index] : layout.queries),
        keys_(layout.ragged() ? array<int32_t>(key_lengths)[index] : layout.keys) {
    demand(0 <= queries_ && queries_ <= layout.queries && queries_ <= keys_ && keys_ <= layout.keys,
           cudaErrorInvalidValue, "sequence {} has {} queries and {} keys, in a graph for {} and {}", index, queries_,
           keys_, layout.queries, layout.keys);
  }

  void forward() const {
    for (int64_t head = 0; head < layout_.heads; ++head) {
      const auto v = of_keys(values, head);
      const auto o = of_queries(output, head);
      for (int64_t query = 0; query < queries_; ++query) {
        const std::vector<float> row = scores(head, query);
        const float maximum = std::ranges::max(row);
        double sum = 0;
        for (const float score : row) sum += std::exp(score - maximum);
        const float shift = maximum + static_cast<float>(std::log(sum));
        statistics_of(head).set(query, 0, shift);
        std::vector<float> mixed(layout_.head_size);
        for (int64_t key = seen(query).begin; const float score : row) add(mixed, 0, std::exp(score - shift), v, key++);
        assign(o, query, mixed);
      }
    }
  }

  void backward() const {
    const int64_t group = layout_.heads / layout_.kv_heads;
    for (int64_t first = 0; first < layout_.heads; first += group) {
      std::vector<float> key_sums(keys_ * layout_.head_size);
      std::vector<float> value_sums(key_sums.size());
      for (int64_t head = first; head < first + group; ++head) add_gradients(head, key_sums, value_sums);
      assign(of_keys(dkeys, first), 0, key_sums);
      assign(of_keys(dvalues, first), 0, value_sums);
    }
  }

 private:
  void add_gradients(int64_t head, std::vector<float>& key_sums, std::vector<float>& value_sums) const {
    const auto q = of_queries(queries, head);
    const auto k = of_keys(keys, head);
    const auto v = of_keys(values, head);
    const auto given = of_queries(doutput, head);
    for (int64_t query = 0; query < queries_; ++query) {
      const float shift = statistics_of(head).at(query, 0);
      const float overlap = dot(given, query, of_queries(output, head), query);
      std::vector<float> query_sum(layout_.head_size);
      for (int64_t key = seen(query).begin; const float score : scores(head, query)) {
        const float weight = std::exp(score - shift);
        const float dscore = weight * (dot(given, query, v, key) - overlap) * scale();
        add(value_sums, key, weight, given, query);
        add(key_sums, key, dscore, q, query);
        add(query_sum, 0, dscore, k, key++);
      }
      assign(of_queries(dqueries, head), query, query_sum);
    }
  }

  Range seen(int64_t query) const {
    const int64_t end = query + 1 + (layout_.bottom_right ? keys_ - queries_ : 0);
    return {layout_.window > 0 ? std::max<int64_t>(0, end - layout_.window) : 0, end};
  }
  float scale() const { return 1 / std::sqrt(static_cast<float>(layout_.head_size)); }

  std::vector<float> scores(int64_t head, int64_t query) const {
    const auto q = of_queries(queries, head);
    const auto k = of_keys(keys, head);
    std::vector<float> row;
    for (int64_t key = seen(query).begin; key < seen(query).end; ++key) row.push_back(scale() * dot(q, query, k, key));
    return row;
  }

  float dot(HeadRows<BFloat16> a, int64_t a_row, HeadRows<BFloat16> b, int64_t b_row) const {
    float sum = 0;
    for (int64_t i = 0; i < layout_.head_size; ++i) sum += a.at(a_row, i) * b.at(b_row, i);
    return sum;
  }
  void add(std::vector<float>& sums, int64_t sum_row, float factor, HeadRows<BFloat16> term, int64_t row) const {
    for (int64_t i = 0; i < layout_.head_size; ++i) sums[sum_row * layout_.head_size + i] += factor * term.at(row, i);
  }
  void assign(HeadRows<BFloat16> to, int64_t first_row, const std::vector<float>& sums) const {
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      to.set(first_row + i / layout_.head_size, i % layout_.head_size, sums[i]);
  }

  template <class T>
  T* array(Port port) const {
    return static_cast<T*>(ports_.at(port));
  }

  /// The element at which the sequence begins. It has `rows` of at most `most`, and a ragged batch `total`.
  int64_t start(Port offsets, int64_t stride, int64_t rows, int64_t most, int64_t total) const {
    if (!layout_.ragged()) return index_ * most * stride;
    const int64_t* own = array<int64_t>(offsets) + index_;
    demand(own[0] >= 0 && own[0] % stride == 0 && own[1] - own[0] == rows * stride && own[1] <= total * stride,
           cudaErrorInvalidValue, "sequence {} has {} rows of {}, but the offsets {} and {}, of {} rows in all", index_,
           rows, stride, own[0], own[1], total);
    return own[0];
  }

  HeadRows<BFloat16> of_queries(Port port, int64_t head) const {
    const bool mixed = port == output || port == doutput;
    const int64_t stride = mixed ? layout_.output_stride : layout_.query_stride;
    const int64_t first =
        start(mixed ? output_offsets : query_offsets, stride, queries_, layout_.queries, layout_.total_queries);
    return {array<BFloat16>(port) + first + head * layout_.head_size, stride};
  }
  /// Takes the number of a query head.
  HeadRows<BFloat16> of_keys(Port port, int64_t head) const {
    const bool key = port == keys || port == dkeys;
    const int64_t stride = key ? layout_.key_stride : layout_.value_stride;
    const int64_t first = start(key ? key_offsets : value_offsets, stride, keys_, layout_.keys, layout_.total_keys);
    return {array<BFloat16>(port) + first + head / (layout_.heads / layout_.kv_heads) * layout_.head_size, stride};
  }
  HeadRows<float> statistics_of(int64_t head) const {
    float* own = array<float>(statistics) +
                 start(statistics_offsets, layout_.heads, queries_, layout_.queries, layout_.total_queries);
    return layout_.ragged() ? HeadRows<float>{own + head, layout_.heads} : HeadRows<float>{own + head * queries_, 1};
  }

  const GraphLayout& layout_;
  const PortAddresses& ports_;
  int64_t index_;
  int64_t queries_;
  int64_t keys_;
};

class EmulatedGraph final : public FusedGraph {
 public:
  EmulatedGraph(cudaStream_t stream, const GraphLayout& layout, bool backward)
      : stream_(stream), layout_(layout), backward_(backward) {}

  // As the front end sizes it.
  int64_t workspace_bytes() const override {
    if (!backward_) return 0;
    const GraphLayout& all = layout_;
    const int64_t group = all.heads / all.kv_heads;
    const int64_t width = all.heads * all.head_size;
    const int64_t of_queries = all.ragged() ? all.total_queries * (all.query_stride + all.heads)
                                            : all.batch * all.queries * (width + all.heads);
    const int64_t of_keys =
        all.ragged() ? all.total_keys * (all.key_stride + all.value_stride) * group : 2 * all.batch * all.keys * width;
    return size_of(DType::f32) * (of_queries + (group > 1 ? of_keys : 0));
  }

  void run(const PortAddresses& ports, std::byte* workspace) const override {
    const auto queue_work = [&](emulated::Driver& driver) {
      const auto& queue = driver.current_queue_of(stream_);
      const size_t needed = 5 + (backward_ ? 4 : 0) + (layout_.ragged() ? 7 : 0);
      demand(ports.size() == needed, cudaErrorInvalidValue, "{} tensors for a graph of {}", ports.size(), needed);
      for (const auto& [port, address] : ports) {
        demand(emulated::aligned(address, 16), cudaErrorMisalignedAddress, "tensor {} is not aligned", int(port));
        driver.memory.check_reachable(queue->device, address, 1, "a graph's tensor");
      }
      const int64_t bytes = workspace_bytes();
      if (bytes > 0) driver.memory.check_reachable(queue->device, workspace, bytes, "the workspace");
      driver.push_work(queue, [ports, workspace, bytes, layout = layout_, backward = backward_] {
        std::fill_n(workspace, bytes, std::byte{0xff});
        for (int64_t index = 0; index < layout.batch; ++index) {
          const Sequence sequence(layout, ports, index);
          backward ? sequence.backward() : sequence.forward();
        }
      });
    };
    check(emulated::runtime_call(queue_work), "run fused attention");
  }

 private:
  cudaStream_t stream_;
  GraphLayout layout_;
  bool backward_;
};

class EmulatedCudnn final : public FusedLibrary {
 public:
  EmulatedCudnn(cudaStream_t stream, int64_t version) : stream_(stream), version_(version) {}

  attention_fusion::Platform platform() const override { return {.version = version_}; }

  std::variant<std::unique_ptr<FusedGraph>, std::string> build(const GraphLayout& layout, bool backward) override {
    if (layout.queries > layout.keys) return "cuDNN does not serve more queries than keys";
    return std::make_unique<EmulatedGraph>(stream_, layout, backward);
  }

 private:
  cudaStream_t stream_;
  int64_t version_;
};

}  // namespace

std::unique_ptr<FusedLibrary> open_fused_library(cudaStream_t stream, int /*capability*/) {
  const char* version = std::getenv("BRAID_EMULATED_CUDNN");
  return version != nullptr ? std::make_unique<EmulatedCudnn>(stream, std::atoll(version)) : nullptr;
}

}  // namespace braid::cuda
