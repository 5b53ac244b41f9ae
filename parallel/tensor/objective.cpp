#include "parallel/tensor/objective.h"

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

void CrossEntropy::apply(const Pass& pass, Tensor logits, Range tokens, Range ids, const LossRequest& request) const {
  const MicroBatch& batch = pass.batch;
  const Logits chunk{.values = logits,
                     .targets = batch.targets.slice(tokens),
                     .first_id = ids.begin,
                     .weights = batch.weights.empty() ? Tensor{} : batch.weights.slice(tokens)};
  const Buffer statistics = exchange_statistics(pass, chunk);
  const Buffer losses = pass.allocate(DType::f32, 1, tokens.size());
  pass.operators().cross_entropy(losses, chunk, statistics, request.scale);
  pass.operators().add_sum(request.total, losses);
}

}  // namespace braid
