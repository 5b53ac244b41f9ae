#include "models/nn/block.h"

#include <utility>

namespace braid {
namespace {

/// One run's place among this rank's heads.
struct Run {
  AttentionShape shape;
  Range fused;  // columns of the projection
  Range heads;
  Tensor positions;  // if there are documents

  Tensor mixed(Tensor all) const { return all.slice_columns(heads.scaled(shape.head_size)); }
  AttentionTensors cut(const AttentionTensors& all) const {
    return {all.qkv.slice_columns(fused), mixed(all.output), all.log_sum_exp.slice_rows(heads.scaled(shape.batch)),
            positions};
  }
};

std::vector<Run> place_runs(const SelfAttention& attention, const Pass& pass) {
  std::vector<Run> runs;
  Run last{};
  for (const AttentionShape& shape : attention.runs) {
    last = {{pass.batch.sequences, pass.batch.length, shape.heads, shape.kv_heads, shape.head_size},
            Range{0, shape.values().end}.shifted(last.fused.end),
            Range{0, shape.heads}.shifted(last.heads.end),
            pass.batch.documents ? pass.batch.positions : Tensor{}};
    runs.push_back(last);
  }
  return runs;
}

void attend(const SelfAttention& attention, const Pass& pass, const Run& run, const AttentionTensors& tensors) {
  if (!pass.cache) return pass.operators().attention(tensors, run.shape);
  const Tensor cache = pass.cache->rows({&attention, run.heads.begin}, tensors.qkv.dtype, 2 * run.shape.keys().size());
  pass.operators().cached_attention(tensors.output, cache, tensors.qkv, run.shape);
}

void rotate(const SelfAttention& attention, const Pass& pass, const AttentionShape& shape, Tensor qkv, bool inverse) {
  if (!attention.rotary) return;
  const Tensor queries_and_keys = qkv.slice_columns({0, shape.keys().end});
  pass.operators().rotate(queries_and_keys, pass.batch.positions, attention.rotary->values(), inverse);
}

/// The half that both parts of a block start with.
Buffer normalise_and_project(const Norm& norm, const ColumnLinear& linear, const Pass& pass, const Buffer& x,
                             Saved& saved) {
  const Buffer normal = norm.forward(pass, x, saved);
  saved.push(pass.unless_recomputed(normal));
  return linear.forward(pass, normal);
}

Buffer undo_projection_and_norm(Norm& norm, ColumnLinear& linear, const Pass& pass, const Buffer& dprojected,
                                Tensor residual, Saved& saved) {
  Buffer normal = saved.pop();
  if (normal.empty()) normal = norm.recompute(pass, saved);
  const Buffer dnormal = linear.backward(pass, dprojected, std::exchange(normal, {}));
  return norm.backward(pass, dnormal, residual, saved);
}

Buffer activate(const FeedForward& feed_forward, const Pass& pass, Tensor raised) {
  Buffer activated = pass.allocate_inner(feed_forward.down.inputs());
  if (feed_forward.activation == FeedForward::Activation::swiglu) {
    pass.operators().swiglu(activated, raised);
  } else {
    pass.operators().gelu(activated, raised);
  }
  return activated;
}

}  // namespace

Buffer SelfAttention::forward(const Pass& pass, const Buffer& x, Saved& saved) const {
  const std::vector<Run> placed = place_runs(*this, pass);
  const Buffer projected = normalise_and_project(norm, qkv, pass, x, saved);
  if (head_norms) head_norms->forward(pass, projected, runs, saved);
  const Buffer mixed = pass.allocate_inner(output.inputs());
  const Buffer log_sum_exp =
      pass.allocate(DType::f32, pass.batch.sequences * placed.back().heads.end, pass.batch.length);
  for (const Run& run : placed) {
    const AttentionTensors tensors = run.cut({projected, mixed, log_sum_exp});
    rotate(*this, pass, run.shape, tensors.qkv, /*inverse=*/false);
    attend(*this, pass, run, tensors);
  }
  for (const Buffer& buffer : {projected, mixed, log_sum_exp}) saved.push(buffer);
  return output.forward(pass, mixed, x);
}

Buffer SelfAttention::backward(const Pass& pass, const Buffer& dy, Saved& saved) {
  const Buffer log_sum_exp = saved.pop();
  const Buffer mixed = saved.pop();
  const Buffer projected = saved.pop();
  const Buffer dmixed = output.backward(pass, dy, mixed);
  const Buffer dprojected = pass.allocate_inner(projected.columns);
  for (const Run& run : place_runs(*this, pass)) {
    const Tensor dqkv = dprojected.slice_columns(run.fused);
    pass.operators().attention_gradient(dqkv, run.mixed(dmixed), run.cut({projected, mixed, log_sum_exp}), run.shape);
    rotate(*this, pass, run.shape, dqkv, /*inverse=*/true);
  }
  if (head_norms) head_norms->backward(pass, dprojected, runs, saved);
  return undo_projection_and_norm(norm, qkv, pass, dprojected, dy, saved);
}

Buffer FeedForward::forward(const Pass& pass, const Buffer& x, Saved& saved) const {
  const Buffer raised = normalise_and_project(norm, up, pass, x, saved);
  const Buffer activated = activate(*this, pass, raised);
  saved.push(raised);
  saved.push(pass.unless_recomputed(activated));
  return down.forward(pass, activated, x);
}

Buffer FeedForward::backward(const Pass& pass, const Buffer& dy, Saved& saved) {
  Buffer activated = saved.pop();
  const Buffer raised = saved.pop();
  if (activated.empty()) activated = activate(*this, pass, raised);
  const Buffer dactivated = down.backward(pass, dy, activated);
  activated = {};
  const Buffer draised = pass.allocate_inner(raised.columns);
  if (activation == Activation::swiglu) {
    pass.operators().swiglu_gradient(draised, dactivated, raised);
  } else {
    pass.operators().gelu_gradient(draised, dactivated, raised);
  }
  return undo_projection_and_norm(norm, up, pass, draised, dy, saved);
}

std::vector<Parameter*> Block::parameters() {
  std::vector<Parameter*> list;
  attention_.norm.list_parameters(list);
  attention_.qkv.list_parameters(list);
  if (attention_.head_norms) attention_.head_norms->list_parameters(list);
  attention_.output.list_parameters(list);
  feed_forward_.norm.list_parameters(list);
  feed_forward_.up.list_parameters(list);
  feed_forward_.down.list_parameters(list);
  return list;
}

int64_t Block::cost() const {
  const int64_t causal_attention = 2 * context_;  // two products, each over half of the sequence
  return attention_.qkv.cost() + causal_attention + attention_.output.cost() + feed_forward_.up.cost() +
         feed_forward_.down.cost();
}

void Block::prepare(Device& device, Arena& arena) {
  if (attention_.rotary) attention_.rotary->prepare(device, arena);
}

Buffer Block::forward(const Pass& pass, Buffer input, Saved& saved) {
  return feed_forward_.forward(pass, attention_.forward(pass, input, saved), saved);
}

Buffer Block::backward(const Pass& pass, Buffer output_gradient, Saved& saved) {
  return attention_.backward(pass, feed_forward_.backward(pass, output_gradient, saved), saved);
}

}  // namespace braid
