#include "parallel/tensor/exchange.h"

namespace braid {
namespace {

/// The tokens, and the padding that gives every rank as many.
int64_t padded_rows(const Pass& pass) { return pass.own_rows() * pass.token_parts(); }

Buffer without_padding(const Pass& pass, const Buffer& padded) {
  return padded.view(padded.slice_rows({0, pass.tokens()}));
}

}  // namespace

Pending gather_tokens(const Pass& pass, const Buffer& own) {
  if (pass.token_parts() == 1) return {pass.tensor_group, own, nullptr};
  const Buffer all = pass.allocate(own.dtype, padded_rows(pass), own.columns);
  return {pass.tensor_group, without_padding(pass, all), pass.tensor_group.all_gather(all, own), own};
}

void weight_gradient_of_all_tokens(const Pass& pass, const Buffer& own,
                                   std::function<void(Operators&, Tensor all)> work) {
  pass.weight_gradient(
      [pass, own, work = std::move(work)](Operators& operators) { work(operators, gather_tokens(pass, own).await()); });
}

// Padding is zero in every sum. So it stays finite going forward, and adds nothing to any gradient.
Buffer allocate_term(const Pass& pass, int64_t width) {
  const Buffer term = pass.allocate(pass.options.dtype, padded_rows(pass), width);
  if (term.rows > pass.tokens()) pass.operators().zero(term.slice_rows({pass.tokens(), term.rows}));
  return without_padding(pass, term);
}

Pending sum_terms(const Pass& pass, const Buffer& term) {
  Channel& group = pass.tensor_group;
  if (pass.token_parts() == 1) return {group, term, group.all_reduce(term)};
  const Tensor padded = Tensor::matrix(term.data, term.dtype, padded_rows(pass), term.columns);
  const Tensor own = padded.slice_rows(Range{0, pass.own_rows()}.shifted(group.rank() * pass.own_rows()));
  return {group, term.view(own), group.reduce_scatter(padded)};
}

}  // namespace braid
