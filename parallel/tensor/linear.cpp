#include <braid/parallel/tensor/linear.h>

#include "parallel/tensor/exchange.h"

namespace braid {

void Linear::list_parameters(std::vector<Parameter*>& list) {
  list.push_back(&weight_);
  if (bias_) list.push_back(&*bias_);
}

void Linear::project(const Pass& pass, Tensor y, Tensor x, bool with_bias, Tensor residual) const {
  pass.operators().linear(y, x, weight_.value(), bias_ && with_bias ? bias_->value() : Tensor{}, residual);
}

void Linear::input_gradient(const Pass& pass, Tensor dx, Tensor dy) const {
  pass.operators().linear_input_gradient(dx, dy, weight_.value());
}

void Linear::parameter_gradients(Operators& operators, Tensor dy, Tensor x) {
  const Parameter::Gradient dweight = weight_.gradient();
  operators.linear_weight_gradient(dweight.tensor, dy, x, dweight.write);
  if (!bias_) return;
  const Parameter::Gradient dbias = bias_->gradient();
  operators.bias_gradient(dbias.tensor, dy, dbias.write);
}

Buffer ColumnLinear::forward(const Pass& pass, const Buffer& x) const {
  Buffer y = pass.allocate_inner(outputs());
  project(pass, y, gather_tokens(pass, x).await(), /*with_bias=*/true, {});
  return y;
}

Buffer ColumnLinear::backward(const Pass& pass, const Buffer& dy, const Buffer& x) {
  const auto start_input_gradient = [&] {
    const Buffer term = allocate_term(pass, inputs());
    input_gradient(pass, term, dy);
    return sum_terms(pass, term);
  };
  if (pass.deferred) {
    weight_gradient_of_all_tokens(
        pass, x, [this, dy](Operators& operators, Tensor all) { parameter_gradients(operators, dy, all); });
    return start_input_gradient().await();
  }

  // Each product hides a collective.
  Pending gathered = gather_tokens(pass, x);
  Pending dx = start_input_gradient();
  parameter_gradients(pass.operators(), dy, gathered.await());
  return dx.await();
}

Buffer RowLinear::forward(const Pass& pass, Tensor x, Tensor residual) const {
  // One rank folds the bias into its product, and the residual if it can: they enter the sum once, at no cost.
  const bool first = pass.tensor_group.rank() == 0;
  const bool folds = pass.token_parts() == 1 && !dropout_.drops(pass);
  const Buffer term = allocate_term(pass, outputs());
  project(pass, term, x, first, first && folds ? residual : Tensor{});
  const Buffer sum = sum_terms(pass, term).await();
  return folds ? sum : dropout_.forward(pass, sum, residual);
}

Buffer RowLinear::backward(const Pass& pass, const Buffer& dy, const Buffer& x) {
  const Buffer own = dropout_.backward(pass, dy);
  const Buffer dsum = gather_tokens(pass, own).await();
  Buffer dx = pass.allocate_inner(inputs());
  input_gradient(pass, dx, dsum);
  if (pass.deferred) {
    weight_gradient_of_all_tokens(
        pass, own, [this, x](Operators& operators, Tensor all) { parameter_gradients(operators, all, x); });
  } else {
    parameter_gradients(pass.operators(), dsum, x);
  }
  return dx;
}

}  // namespace braid
