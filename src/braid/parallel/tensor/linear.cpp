#include "braid/parallel/tensor/linear.h"

namespace braid {

void Linear::list_parameters(std::vector<Parameter*>& list) {
  list.push_back(&weight_);
  if (bias_) list.push_back(&*bias_);
}

Buffer Linear::project(const Pass& pass, Tensor x, bool with_bias, Tensor residual) const {
  Buffer y = pass.allocate(outputs());
  pass.operators().linear(y, x, weight_.value(), bias_ && with_bias ? bias_->value() : Tensor{}, residual);
  return y;
}

Buffer Linear::input_gradient(const Pass& pass, Tensor dy) const {
  Buffer dx = pass.allocate(inputs());
  pass.operators().linear_input_gradient(dx, dy, weight_.value());
  return dx;
}

void Linear::parameter_gradients(const Pass& pass, const Buffer& dy, const Buffer& x) {
  pass.weight_gradient([this, dy, x](Operators& operators) {
    const Parameter::Gradient dweight = weight_.gradient();
    operators.linear_weight_gradient(dweight.tensor, dy, x, dweight.write);
    if (!bias_) return;
    const Parameter::Gradient dbias = bias_->gradient();
    operators.bias_gradient(dbias.tensor, dy, dbias.write);
  });
}

Buffer ColumnLinear::forward(const Pass& pass, Tensor x) const { return project(pass, x, /*with_bias=*/true, {}); }

Buffer ColumnLinear::backward(const Pass& pass, const Buffer& dy, const Buffer& x) {
  Buffer dx = input_gradient(pass, dy);
  const Event summed = pass.tensor_group.all_reduce(dx);
  parameter_gradients(pass, dy, x);  // hides the all-reduce
  pass.tensor_group.await(summed);
  return dx;
}

Buffer RowLinear::forward(const Pass& pass, Tensor x, Tensor residual) const {
  // One rank folds bias and residual into its product, so they enter the sum once and cost no pass of their own.
  const bool first = pass.tensor_group.rank() == 0;
  Buffer y = project(pass, x, first, first ? residual : Tensor{});
  pass.tensor_group.await(pass.tensor_group.all_reduce(y));
  return y;
}

Buffer RowLinear::backward(const Pass& pass, const Buffer& dy, const Buffer& x) {
  Buffer dx = input_gradient(pass, dy);
  parameter_gradients(pass, dy, x);
  return dx;
}

}  // namespace braid
