#include <array>

#include "core/check.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/ragged_kernels.h"
#include "kernels/cuda/kernels/kernels.h"

namespace braid::cuda {
namespace {

using enum Port;

constexpr int64_t most_documents = 32768;  // a grid has at most 65,535 blocks along the batch

/// Each layout takes a compilation, so a ragged batch's bounds are `least` times a power of 4.
int64_t coarse_bound(int64_t count, int64_t least) {
  while (least < count) least *= 4;
  return least;
}

/// The documents of a dense batch are its sequences.
GraphLayout graph_layout(const AttentionUse& use, std::span<const DocumentSpan> documents, int64_t query_stride,
                         int64_t key_stride, int64_t value_stride, int64_t output_stride) {
  const AttentionShape& shape = use.shape;
  GraphLayout layout{.batch = shape.batch,
                     .queries = shape.sequence,
                     .keys = documents.front().keys,
                     .heads = shape.heads,
                     .kv_heads = shape.kv_heads,
                     .head_size = shape.head_size,
                     .query_stride = query_stride,
                     .key_stride = key_stride,
                     .value_stride = value_stride,
                     .output_stride = output_stride};
  if (use.documents) {
    const int64_t key_count = use.query_offset + shape.sequence;
    const int64_t longest = coarse_bound(std::ranges::max(documents, {}, &DocumentSpan::keys).keys, 2048);
    layout.batch = coarse_bound(std::ssize(documents), 32);
    layout.queries = std::min(longest, shape.sequence);
    layout.keys = std::min(longest, key_count);
    layout.key_stride = layout.value_stride = shape.keys().size();
    layout.total_queries = round_up(shape.tokens(), attention_fusion::ragged_rows);
    layout.total_keys = round_up(shape.batch * key_count, attention_fusion::ragged_rows);
  }
  layout.window = use.window < layout.keys ? use.window : 0;
  layout.bottom_right = use.documents ? use.query_offset > 0 : layout.keys > layout.queries;
  return layout;
}

bool suits_cudnn(std::initializer_list<Tensor> matrices) {
  return std::ranges::all_of(matrices, [](const Tensor& matrix) {
    return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.stride % 8 == 0;
  });
}

}  // namespace

/// What a ragged batch has in the workspace. cuDNN sizes its own by the keys' stride times the heads that share a key,
/// so keys and values are copied out of their wide projection, and their gradients back into it.
struct RaggedRoom {
  RaggedRoom() = default;
  /// Without memory it only measures.
  RaggedRoom(std::byte* memory, const GraphLayout& layout) {
    const auto place = [&](Port port, DType dtype, int64_t rows, int64_t columns) {
      const Tensor tensor = Tensor::matrix(memory ? memory + bytes : nullptr, dtype, rows, columns);
      bytes += round_up(tensor.bytes(), Device::alignment);
      tensors[port] = tensor;
    };
    for (const Port port : {keys, values, dkeys, dvalues})
      place(port, DType::bf16, layout.total_keys, layout.key_stride);
    place(statistics, DType::f32, layout.total_queries, layout.heads);
    for (const Port port : {query_lengths, key_lengths}) place(port, DType::i32, 1, layout.batch);
    for (const Port port : {query_offsets, key_offsets, value_offsets, output_offsets, statistics_offsets})
      place(port, DType::i64, 1, layout.batch + 1);
    // A batch with more documents must not outgrow the workspace, which would then be allocated twice.
    bytes += (most_documents - layout.batch) * int64_t{2 * sizeof(int32_t) + 5 * sizeof(int64_t)};
  }

  Tensor first_rows(Port port, int64_t rows) const { return tensors.at(port).slice_rows({0, rows}); }

  std::map<Port, Tensor> tensors;
  int64_t bytes = 0;
};

/// A call whose inputs are where its graphs read them.
struct FusedAttention::Call {
  const Graphs* graphs = nullptr;
  Range seen;  // the rows of the keys, without those before an offset that no query sees
  RaggedRoom room;
  PortAddresses ports;
  std::byte* workspace = nullptr;

  bool ragged() const { return room.bytes > 0; }
};

std::string FusedAttention::description() const {
  const int64_t version = library_->platform().version;
  return fmt::format("cuDNN {}.{}, fused", version / 10000, version / 100 % 100);
}

std::optional<std::string> FusedAttention::obstacle(const AttentionUse& use, DType dtype) {
  if (const auto known = attention_fusion::obstacle(library_->platform(), use, dtype)) return std::string(*known);
  const auto sequences = document_spans(use.shape, {.query_offset = use.query_offset, .window = use.window});
  const int64_t fused = use.shape.values().end;
  return graphs(graph_layout(use, sequences, fused, fused, fused, use.shape.queries().end)).obstacle;
}

bool FusedAttention::forward(const AttentionTensors& tensors, const AttentionShape& shape, const AttentionMask& mask) {
  const std::optional<Call> call = prepare(tensors, shape, mask);
  if (!call) return false;
  call->graphs->forward->run(call->ports, call->workspace);
  if (call->ragged())
    statistics_by_head(queue_.stream, tensors.log_sum_exp, call->room.first_rows(statistics, shape.tokens()));
  return true;
}

bool FusedAttention::backward(const Qkv& gradients, Tensor given, const AttentionTensors& tensors,
                              const AttentionShape& shape, const AttentionMask& mask) {
  if (!suits_cudnn({gradients.queries, gradients.keys, gradients.values, given})) return false;
  std::optional<Call> call = prepare(tensors, shape, mask);
  if (!call) return false;
  const std::array results{std::pair{dkeys, gradients.keys}, std::pair{dvalues, gradients.values}};
  call->ports[doutput] = given.data;
  call->ports[dqueries] = gradients.queries.data;
  for (const auto& [port, gradient] : results) {
    clear_rows(queue_.stream, gradient.slice_rows({0, call->seen.begin}));
    call->ports[port] = call->ragged() ? call->room.tensors.at(port).data : gradient.slice_rows(call->seen).data;
  }
  if (call->ragged())
    statistics_by_token(queue_.stream, call->room.first_rows(statistics, shape.tokens()), tensors.log_sum_exp);
  call->graphs->backward->run(call->ports, call->workspace);
  if (!call->ragged()) return true;
  for (const auto& [port, gradient] : results)
    convert(queue_, gradient.slice_rows(call->seen), call->room.first_rows(port, call->seen.size()), Write::assign);
  return true;
}

std::optional<FusedAttention::Call> FusedAttention::prepare(const AttentionTensors& tensors,
                                                            const AttentionShape& shape, const AttentionMask& mask) {
  const Qkv& inputs = tensors.inputs;
  const AttentionUse use = AttentionUse::of(shape, mask);
  if (tensors.output.empty() || attention_fusion::obstacle(library_->platform(), use, tensors.output.dtype) ||
      (use.documents && mask.host_positions.empty()) ||
      !suits_cudnn({inputs.queries, inputs.keys, inputs.values, tensors.output}) ||
      (!use.documents && reinterpret_cast<uintptr_t>(tensors.log_sum_exp.data) % 16 != 0)) {
    return std::nullopt;
  }
  const std::vector<DocumentSpan> documents = document_spans(shape, mask);
  if (use.documents && std::ssize(documents) > most_documents) return std::nullopt;
  const GraphLayout layout = graph_layout(use, documents, inputs.queries.stride, inputs.keys.stride,
                                          inputs.values.stride, tensors.output.stride);
  Call call{.graphs = &graphs(layout), .seen = {first_visible_key(shape, mask, 0, 0), inputs.keys.rows}};
  if (call.graphs->obstacle) return std::nullopt;

  // A forward pass reserves for the backward pass too, so that the workspace does not grow twice.
  const int64_t ours = layout.ragged() ? RaggedRoom(nullptr, layout).bytes : 0;
  const int64_t theirs = std::max(call.graphs->forward->workspace_bytes(), call.graphs->backward->workspace_bytes());
  std::byte* memory = queue_.workspace.reserve(ours + theirs);
  call.workspace = memory + ours;
  call.ports = {{queries, inputs.queries.data},
                {keys, inputs.keys.slice_rows(call.seen).data},
                {values, inputs.values.slice_rows(call.seen).data},
                {output, tensors.output.data},
                {statistics, tensors.log_sum_exp.data}};
  if (!layout.ragged()) return call;

  call.room = RaggedRoom(memory, layout);
  for (const auto& [port, tensor] : call.room.tensors) {
    if (port != dkeys && port != dvalues) call.ports[port] = tensor.data;
  }
  describe_documents(queue_.stream, call.ports, layout, documents);
  for (const auto& [port, input] : {std::pair{keys, inputs.keys}, {values, inputs.values}}) {
    convert(queue_, call.room.first_rows(port, call.seen.size()), input.slice_rows(call.seen), Write::assign);
    // A kernel may give the rows after the last document a weight of zero, so they must be finite.
    clear_rows(queue_.stream, call.room.tensors.at(port).slice_rows({call.seen.size(), layout.total_keys}));
  }
  return call;
}

const FusedAttention::Graphs& FusedAttention::graphs(const GraphLayout& layout) {
  if (const auto entry = graphs_.find(layout); entry != graphs_.end()) return entry->second;
  Graphs both;
  for (const bool backward : {false, true}) {
    auto built = library_->build(layout, backward);
    if (auto* reason = std::get_if<std::string>(&built)) {
      both.obstacle = std::move(*reason);
      break;
    }
    (backward ? both.backward : both.forward) = std::get<std::unique_ptr<FusedGraph>>(std::move(built));
  }
  return graphs_.emplace(layout, std::move(both)).first->second;
}

}  // namespace braid::cuda
