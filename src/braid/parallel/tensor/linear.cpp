#include "braid/parallel/tensor/linear.h"

namespace braid {

void Linear::list_parameters(std::vector<Parameter*>& list) {
  list.push_back(&weight_);
  if (bias_) list.push_back(&*bias_);
}

Buffer Linear::project(const Pass& pass, const Buffer& x, bool with_bias, Tensor residual, Saved& saved) const {
  Buffer y = pass.allocate(outputs());
  pass.operators().linear(y, x, weight_.value(), bias_ && with_bias ? bias_->value() : Tensor{}, residual);
  saved.push(x);
  return y;
}

Buffer Linear::input_gradient(const Pass& pass, Tensor dy) const {
  Buffer dx = pass.allocate(inputs());
  pass.operators().linear_input_gradient(dx, dy, weight_.value());
  return dx;
}

void Linear::parameter_gradients(const Pass& pass, const Buffer& dy, Saved& saved) {
  pass.weight_gradient([this, dy, x = saved.pop()](Operators& operators) {
    const Parameter::Gradient dweight = weight_.gradient();
    operators.linear_weight_gradient(dweight.tensor, dy, x, dweight.write);
    if (!bias_) return;
    const Parameter::Gradient dbias = bias_->gradient();
    operators.bias_gradient(dbias.tensor, dy, dbias.write);
  });
}

Buffer ColumnLinear::forward(const Pass& pass, const Buffer& x, Saved& saved) const {
  return project(pass, x, /*with_bias=*/true, {}, saved);
}

Buffer ColumnLinear::backward(const Pass& pass, const Buffer& dy, Saved& saved) {
  Buffer dx = input_gradient(pass, dy);
  const Event summed = pass.tensor_group.all_reduce(dx);
  parameter_gradients(pass, dy, saved);  // hides the all-reduce
  pass.tensor_group.await(summed);
  return dx;
}

Buffer RowLinear::forward(const Pass& pass, const Buffer& x, Tensor residual, Saved& saved) const {
  // One rank folds bias and residual into its product, so they enter the sum once and cost no pass of their own.
  const bool first = pass.tensor_group.rank() == 0;
  Buffer y = project(pass, x, first, first ? residual : Tensor{}, saved);
  pass.tensor_group.await(pass.tensor_group.all_reduce(y));
  return y;
}

Buffer RowLinear::backward(const Pass& pass, const Buffer& dy, Saved& saved) {
  Buffer dx = input_gradient(pass, dy);
  parameter_gradients(pass, dy, saved);
  return dx;
}

}  // namespace braid
