#include <cmath>
#include <map>

#include <cudnn_frontend.h>

#include "core/check.h"
#include "kernels/cuda/attention/fused_graph.h"

namespace braid::cuda {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;
using enum Port;

/// It reads the heads in place, wherever they lie.
class CudnnGraph final : public FusedGraph {
 public:
  CudnnGraph(cudnnHandle_t handle, const GraphLayout& layout, bool backward) : handle_(handle), layout_(layout) {
    graph_.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    if (backward) {
      auto options = masked(fe::graph::SDPA_backward_attributes());
      if (layout.ragged())
        options.set_max_total_seq_len_q(layout.total_queries).set_max_total_seq_len_kv(layout.total_keys);
      const auto [dq, dk, dv] = graph_.sdpa_backward(input(queries), input(keys), input(values), input(output),
                                                     input(doutput), input(statistics), options);
      describe(dq->set_output(true), dqueries);
      describe(dk->set_output(true), dkeys);
      describe(dv->set_output(true), dvalues);
    } else {
      const auto [mixed, log_sum_exp] = graph_.sdpa(input(queries), input(keys), input(values),
                                                    masked(fe::graph::SDPA_attributes().set_generate_stats(true)));
      describe(mixed->set_output(true), output);
      describe(log_sum_exp->set_output(true), statistics);
    }
  }

  /// Compiles the kernels. Returns cuDNN's reason if it has none for this case.
  std::optional<std::string> build() {
    fe::error_t status = graph_.build(handle_, {fe::HeurMode_t::A});
    if (status.is_good()) status = graph_.get_workspace_size(workspace_bytes_);
    if (status.is_good()) return std::nullopt;
    const std::string reason = status.get_message();
    return "cuDNN does not serve this case: " + reason.substr(0, reason.find('\n'));
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void run(const PortAddresses& addresses, std::byte* workspace) const override {
    std::unordered_map<int64_t, void*> by_id;
    for (const auto& [port, address] : addresses) by_id[static_cast<int64_t>(port)] = address;
    fe::error_t status = graph_.execute(handle_, by_id, workspace);
    if (status.is_bad()) fail<DeviceError>("cuDNN cannot run attention: {}", status.get_message());
  }

 private:
  // The left bound counts a query's own key, as a window does. The padding mask is what applies a ragged batch's
  // lengths, and the diagonal's bottom right is then that of each sequence.
  template <class Options>
  Options masked(Options options) {
    options.set_attn_scale(1 / std::sqrt(static_cast<float>(layout_.head_size)));
    layout_.bottom_right ? options.set_causal_mask_bottom_right(true) : options.set_causal_mask(true);
    if (layout_.window > 0) options.set_sliding_window_length(static_cast<int>(layout_.window));
    if (layout_.ragged()) {
      options.set_padding_mask(true)
          .set_seq_len_q(array(query_lengths, fe::DataType_t::INT32, layout_.batch))
          .set_seq_len_kv(array(key_lengths, fe::DataType_t::INT32, layout_.batch));
    }
    return options;
  }

  // Dimensions are batch, heads, sequence and head size.
  void describe(fe::graph::Tensor_attributes& tensor, Port port) {
    const auto by_token = [&](int64_t heads, int64_t tokens, int64_t width, int64_t stride, Port offsets) {
      tensor.set_dim({layout_.batch, heads, tokens, width}).set_stride({tokens * stride, width, stride, 1});
      if (layout_.ragged()) tensor.set_ragged_offset(array(offsets, fe::DataType_t::INT64, layout_.batch + 1));
    };
    const GraphLayout& all = layout_;
    tensor.set_uid(static_cast<int64_t>(port));
    if (port == statistics) tensor.set_data_type(fe::DataType_t::FLOAT);

    if (port == queries || port == dqueries) {
      by_token(all.heads, all.queries, all.head_size, all.query_stride, query_offsets);
    } else if (port == keys || port == dkeys) {
      by_token(all.kv_heads, all.keys, all.head_size, all.key_stride, key_offsets);
    } else if (port == values || port == dvalues) {
      by_token(all.kv_heads, all.keys, all.head_size, all.value_stride, value_offsets);
    } else if (port == output || port == doutput) {
      by_token(all.heads, all.queries, all.head_size, all.output_stride, output_offsets);
    } else if (all.ragged()) {  // the front end's workspace is too small for statistics in any other order
      by_token(all.heads, all.queries, 1, all.heads, statistics_offsets);
    } else {
      tensor.set_dim({all.batch, all.heads, all.queries, 1}).set_stride({all.heads * all.queries, all.queries, 1, 1});
    }
  }

  Node input(Port port) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, port);
    return graph_.tensor(tensor);
  }

  /// One node for each port, however many tensors refer to it.
  Node array(Port port, fe::DataType_t type, int64_t count) {
    Node& node = arrays_[port];
    if (node) return node;
    return node = graph_.tensor(fe::graph::Tensor_attributes()
                                    .set_uid(static_cast<int64_t>(port))
                                    .set_data_type(type)
                                    .set_dim({count, 1, 1, 1})
                                    .set_stride({1, 1, 1, 1}));
  }

  cudnnHandle_t handle_;
  GraphLayout layout_;
  fe::graph::Graph graph_;
  std::map<Port, Node> arrays_;
  int64_t workspace_bytes_ = 0;
};

class Cudnn final : public FusedLibrary {
 public:
  Cudnn(cudaStream_t stream, int capability) : stream_(stream), capability_(capability) {}

  attention_fusion::Platform platform() const override {
    return {static_cast<int64_t>(cudnnGetVersion()), capability_};
  }

  std::variant<std::unique_ptr<FusedGraph>, std::string> build(const GraphLayout& layout, bool backward) override {
    if (std::optional<std::string> failure = start()) return *failure;
    auto graph = std::make_unique<CudnnGraph>(handle_.get(), layout, backward);
    if (std::optional<std::string> refusal = graph->build()) return *refusal;
    return graph;
  }

 private:
  // Not before it is needed: this loads cuDNN's large libraries.
  std::optional<std::string> start() {
    if (handle_) return std::nullopt;
    cudnnHandle_t handle = nullptr;
    cudnnStatus_t status = cudnnCreate(&handle);
    Owner<cudnnHandle_t, cudnnDestroy> owner(handle);
    if (status == CUDNN_STATUS_SUCCESS) status = cudnnSetStream(handle, stream_);
    if (status != CUDNN_STATUS_SUCCESS) return fmt::format("cuDNN cannot start: {}", cudnnGetErrorString(status));
    handle_ = std::move(owner);
    return std::nullopt;
  }

  cudaStream_t stream_;
  int capability_;
  Owner<cudnnHandle_t, cudnnDestroy> handle_;
};

}  // namespace

std::unique_ptr<FusedLibrary> open_fused_library(cudaStream_t stream, int capability) {
  return std::make_unique<Cudnn>(stream, capability);
}

}  // namespace braid::cuda
