#include "braid/parallel/tensor/embedding.h"

namespace braid {

std::vector<Parameter*> Embedding::parameters() {
  std::vector list{tokens_.get()};
  if (positions_) list.push_back(&*positions_);
  return list;
}

Buffer Embedding::forward(const Pass& pass, Buffer /*input*/, Saved& /*saved*/) {
  Buffer y = pass.allocate(output_width());
  // One rank has each token's row and the others give zeros, so this sum is exact.
  pass.operators().embedding(y, pass.batch.inputs, tokens_->value(), first_id(), Write::assign);
  pass.tensor_group.await(pass.tensor_group.all_reduce(y));
  if (positions_) pass.operators().embedding(y, pass.batch.positions, positions_->value(), 0, Write::add);
  return y;
}

Buffer Embedding::backward(const Pass& pass, Buffer output_gradient, Saved& /*saved*/) {
  pass.weight_gradient([this, batch = pass.batch, dy = std::move(output_gradient)](Operators& operators) {
    operators.embedding_gradient(tokens_->cleared_gradient(operators), batch.inputs, dy, first_id());
    if (positions_) operators.embedding_gradient(positions_->cleared_gradient(operators), batch.positions, dy, 0);
  });
  return {};
}

}  // namespace braid
