#include <cmath>
#include <map>

#include <cudnn_frontend.h>

#include "core/check.h"
#include "kernels/cuda/attention/attention.h"

namespace braid::cuda {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;
using Addresses = std::unordered_map<int64_t, void*>;

/// The graphs' tensors. Keys and values follow their queries, and so do their gradients.
enum Id : int64_t { queries = 1, keys, values, dqueries, dkeys, dvalues, output, doutput, statistics };

/// What a graph is built for. The strides are those of the tensors' gradients too.
struct Layout {
  AttentionShape shape;
  int64_t query_stride;
  int64_t key_stride;
  int64_t value_stride;
  int64_t output_stride;

  static Layout of(const Qkv& qkv, Tensor mixed, const AttentionShape& shape) {
    return {shape, qkv.queries.stride, qkv.keys.stride, qkv.values.stride, mixed.stride};
  }
  int64_t stride(Id id) const {
    if (id >= output) return output_stride;
    return std::array{query_stride, key_stride, value_stride}.at((id - queries) % 3);
  }
  std::array<int64_t, 9> key() const {
    return {shape.batch,  shape.sequence, shape.heads,  shape.kv_heads, shape.head_size,
            query_stride, key_stride,     value_stride, output_stride};
  }
};

/// One pass's graph for one layout. It reads the heads in place, wherever they lie.
class Graph {
 public:
  Graph(const Layout& layout, bool backward) : layout_(layout) {
    graph_.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    const float scale = 1 / std::sqrt(static_cast<float>(layout.shape.head_size));
    if (backward) {
      const auto [dq, dk, dv] = graph_.sdpa_backward(
          input(queries), input(keys), input(values), input(output), input(doutput), input(statistics),
          fe::graph::SDPA_backward_attributes().set_causal_mask(true).set_attn_scale(scale));
      describe(dq->set_output(true), dqueries);
      describe(dk->set_output(true), dkeys);
      describe(dv->set_output(true), dvalues);
    } else {
      const auto [mixed, log_sum_exp] = graph_.sdpa(
          input(queries), input(keys), input(values),
          fe::graph::SDPA_attributes().set_generate_stats(true).set_causal_mask(true).set_attn_scale(scale));
      describe(mixed->set_output(true), output);
      describe(log_sum_exp->set_output(true), statistics);
    }
  }

  /// Compiles the kernels. Returns cuDNN's reason if it has none for this case.
  std::optional<std::string> build(cudnnHandle_t handle) {
    fe::error_t status = graph_.build(handle, {fe::HeurMode_t::A});
    if (status.is_good()) status = graph_.get_workspace_size(workspace_bytes_);
    if (status.is_good()) return std::nullopt;
    const std::string reason = status.get_message();
    return "cuDNN does not serve this case: " + reason.substr(0, reason.find('\n'));
  }

  void run(cudnnHandle_t handle, Addresses& addresses, Workspace& workspace) const {
    fe::error_t status = graph_.execute(handle, addresses, workspace.reserve(workspace_bytes_));
    if (status.is_bad()) fail<DeviceError>("cuDNN cannot run attention: {}", status.get_message());
  }

 private:
  // Dimensions are batch, heads, sequence and head size.
  void describe(fe::graph::Tensor_attributes& tensor, Id id) const {
    const AttentionShape& shape = layout_.shape;
    tensor.set_uid(id);
    if (id == statistics) {
      tensor.set_data_type(fe::DataType_t::FLOAT)
          .set_dim({shape.batch, shape.heads, shape.sequence, 1})
          .set_stride({shape.heads * shape.sequence, shape.sequence, 1, 1});
      return;
    }
    const int64_t heads = id < output && id != queries && id != dqueries ? shape.kv_heads : shape.heads;
    const int64_t row = layout_.stride(id);
    tensor.set_dim({shape.batch, heads, shape.sequence, shape.head_size})
        .set_stride({shape.sequence * row, shape.head_size, row, 1});
  }

  Node input(Id id) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, id);
    return graph_.tensor(tensor);
  }

  Layout layout_;
  fe::graph::Graph graph_;
  int64_t workspace_bytes_ = 0;
};

class CudnnAttention final : public FusedAttention {
 public:
  explicit CudnnAttention(const Queue& queue) : queue_(queue) {}

  std::string description() const override {
    return fmt::format("cuDNN {}.{}, fused", cudnnGetVersion() / 10000, cudnnGetVersion() / 100 % 100);
  }

  std::optional<std::string> obstacle(const AttentionShape& shape, DType dtype) override {
    const int64_t fused = shape.values().end;
    return layout_obstacle({shape, fused, fused, fused, shape.queries().end}, dtype);
  }

  bool forward(const AttentionTensors& tensors, const AttentionShape& shape) override {
    return run(&Graphs::forward, addresses_of(tensors), tensors, shape);
  }

  bool backward(const Qkv& gradients, Tensor given, const AttentionTensors& tensors,
                const AttentionShape& shape) override {
    if (Layout::of(gradients, given, shape).key() != Layout::of(tensors.inputs, tensors.output, shape).key())
      return false;
    Addresses addresses = addresses_of(tensors);
    addresses[doutput] = given.data;
    add_qkv(addresses, dqueries, gradients);
    return run(&Graphs::backward, std::move(addresses), tensors, shape);
  }

 private:
  struct Graphs {
    explicit Graphs(const Layout& layout) : forward(layout, false), backward(layout, true) {}
    Graph forward;
    Graph backward;
    std::optional<std::string> obstacle;
  };

  static void add_qkv(Addresses& addresses, int64_t id, const Qkv& qkv) {
    for (const Tensor& tensor : {qkv.queries, qkv.keys, qkv.values}) addresses[id++] = tensor.data;
  }

  static Addresses addresses_of(const AttentionTensors& tensors) {
    Addresses addresses{{output, tensors.output.data}, {statistics, tensors.log_sum_exp.data}};
    add_qkv(addresses, queries, tensors.inputs);
    return addresses;
  }

  std::optional<std::string> layout_obstacle(const Layout& layout, DType dtype) {
    const AttentionShape& shape = layout.shape;
    if (dtype != DType::bf16) return "cuDNN takes only bf16";
    if (shape.head_size % 8 != 0) return "cuDNN needs a head size that is a multiple of 8";
    for (const Id id : {queries, keys, values, output}) {
      if (layout.stride(id) % 8 != 0) return "cuDNN needs rows aligned to 16 bytes";
    }
    // Its front end puts a float for each of them in the workspace, and does not align what follows.
    if (shape.tokens() * shape.heads % 4 != 0) return "cuDNN needs tokens × heads to be a multiple of 4";
    return graphs(layout).obstacle;
  }

  bool run(Graph Graphs::* pass, Addresses addresses, const AttentionTensors& tensors, const AttentionShape& shape) {
    for (const auto& [id, address] : addresses) {
      if (reinterpret_cast<uintptr_t>(address) % 16 != 0) return false;
    }
    const Layout layout = Layout::of(tensors.inputs, tensors.output, shape);
    if (layout_obstacle(layout, tensors.output.dtype)) return false;
    (graphs(layout).*pass).run(handle_.get(), addresses, queue_.workspace);
    return true;
  }

  const Graphs& graphs(const Layout& layout) {
    const auto [entry, is_new] = graphs_.try_emplace(layout.key(), layout);
    Graphs& both = entry->second;
    if (is_new) {
      both.obstacle = start();
      if (!both.obstacle) both.obstacle = both.forward.build(handle_.get());
      if (!both.obstacle) both.obstacle = both.backward.build(handle_.get());
    }
    return both;
  }

  // Not before it is needed: this loads cuDNN's large libraries.
  std::optional<std::string> start() {
    if (handle_) return std::nullopt;
    if (const size_t version = cudnnGetVersion(); version == 91000 || version == 91001) {
      return "cuDNN 9.10.0 and 9.10.1 have faults in 16-bit attention, which 9.10.2 corrects";
    }
    cudnnHandle_t handle = nullptr;
    cudnnStatus_t status = cudnnCreate(&handle);
    Owner<cudnnHandle_t, cudnnDestroy> owner(handle);
    if (status == CUDNN_STATUS_SUCCESS) status = cudnnSetStream(handle, queue_.stream);
    if (status != CUDNN_STATUS_SUCCESS) return fmt::format("cuDNN cannot start: {}", cudnnGetErrorString(status));
    handle_ = std::move(owner);
    return std::nullopt;
  }

  Queue queue_;
  Owner<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<std::array<int64_t, 9>, Graphs> graphs_;
};

}  // namespace

std::unique_ptr<FusedAttention> make_fused_attention(const Queue& queue) {
  return std::make_unique<CudnnAttention>(queue);
}

}  // namespace braid::cuda
