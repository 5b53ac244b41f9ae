#include "parallel/tensor/embedding.h"

#include "parallel/tensor/exchange.h"

namespace braid {

std::vector<Parameter*> Embedding::parameters() {
  std::vector list{tokens_.get()};
  if (positions_) list.push_back(&*positions_);
  return list;
}

Buffer Embedding::forward(const Pass& pass, Buffer /*input*/, Saved& /*saved*/) {
  // One rank has each token's row and the others give zeros, so the sum rounds as one rank's would.
  const Buffer term = allocate_term(pass, output_width());
  pass.operators().embedding(term, pass.batch.inputs, tokens_->value(), first_id(), Write::assign);
  if (positions_ && pass.tensor_group.rank() == 0) {
    pass.operators().embedding(term, pass.batch.positions, positions_->value(), 0, Write::add);
  }
  const Buffer sum = sum_terms(pass, term).await();
  // A rank's own tokens leave the term, which would otherwise stay allocated in full.
  return pass.token_parts() > 1 || dropout_.drops(pass) ? dropout_.forward(pass, sum, {}) : sum;
}

Buffer Embedding::backward(const Pass& pass, Buffer output_gradient, Saved& /*saved*/) {
  const Buffer own = dropout_.backward(pass, output_gradient);
  weight_gradient_of_all_tokens(pass, own, [this, batch = pass.batch](Operators& operators, Tensor dy) {
    operators.embedding_gradient(tokens_->cleared_gradient(operators), batch.inputs, dy, first_id());
    if (positions_) operators.embedding_gradient(positions_->cleared_gradient(operators), batch.positions, dy, 0);
  });
  return {};
}

}  // namespace braid
