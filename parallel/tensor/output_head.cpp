#include "parallel/tensor/output_head.h"

#include "parallel/tensor/exchange.h"

namespace braid {
namespace {

/// Absent for a lone rank, whose cross_entropy() then needs no pass over the logits before it.
Buffer exchange_statistics(const Pass& pass, const Logits& logits) {
  Channel& group = pass.tensor_group;
  if (group.size() == 1) return {};
  Buffer statistics = pass.allocate(DType::f32, group.size() * logits.values.rows, 3);
  const Tensor own = statistics.slice_rows(split(statistics.rows, group.size(), group.rank()));
  pass.operators().softmax_statistics(own, logits);
  group.await(group.all_gather(statistics, own));
  return statistics;
}

}  // namespace

std::vector<Parameter*> OutputHead::parameters() {
  std::vector<Parameter*> list;
  norm_.list_parameters(list);
  list.push_back(weight_.get());
  return list;
}

Buffer OutputHead::loss(const Pass& pass, Buffer input, const LossRequest& request) {
  Saved saved;
  const Buffer x = gather_tokens(pass, norm_.forward(pass, input, saved)).await();
  const Buffer dx = request.gradients ? allocate_term(pass, x.columns) : Buffer{};
  const int64_t chunks = ceil_div(x.rows, pass.device.traits().logit_rows);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) run_chunk(pass, split(x.rows, chunks, chunk), x, dx, request);
  if (!request.gradients) return {};
  return norm_.backward(pass, sum_terms(pass, dx).await(), {}, saved);
}

Buffer OutputHead::predict(const Pass& pass, Buffer input) {
  Saved saved;
  const Buffer x = gather_tokens(pass, norm_.forward(pass, input, saved)).await();
  Buffer logits = pass.allocate_inner(weight_->rows());
  pass.operators().linear(logits, x, weight_->value(), {}, {});
  return logits;
}

void OutputHead::run_chunk(const Pass& pass, Range tokens, Tensor x, Tensor dx, const LossRequest& request) {
  Operators& operators = pass.operators();
  const Tensor weight = weight_->value();
  const int64_t count = tokens.size();

  constexpr int64_t row_alignment = 8;  // 16 bytes in bf16, which fast products need whatever the vocabulary
  const Buffer storage = pass.allocate(pass.options.dtype, count, round_up(weight.rows, row_alignment));
  const Logits logits{storage.slice_columns({0, weight.rows}), pass.batch.targets.slice(tokens), own_columns().begin};
  operators.linear(logits.values, x.slice_rows(tokens), weight, {}, {});

  const Buffer statistics = exchange_statistics(pass, logits);
  const Buffer losses = pass.allocate(DType::f32, 1, count);
  operators.cross_entropy(losses, logits, statistics, request.scale);
  operators.add_sum(request.total, losses);
  if (dx.empty()) return;

  operators.linear_input_gradient(dx.slice_rows(tokens), logits.values, weight);
  const auto [dweight, write] = weight_->gradient();
  operators.linear_weight_gradient(dweight, logits.values, x.slice_rows(tokens), write);
}

}  // namespace braid
