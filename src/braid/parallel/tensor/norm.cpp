#include "braid/parallel/tensor/norm.h"

namespace braid {

void Norm::list_parameters(std::vector<Parameter*>& list) {
  list.push_back(&gain_);
  if (bias_) list.push_back(&*bias_);
}

NormWeights Norm::weights() const {
  return {bias_ ? NormKind::layer : NormKind::rms, gain_.value(), bias_ ? bias_->value() : Tensor{}, epsilon_};
}

Buffer Norm::forward(const Pass& pass, const Buffer& x, Saved& saved) const {
  Buffer y = pass.allocate(x.columns);
  const Buffer statistics = pass.allocate(DType::f32, x.rows, 2);
  pass.operators().norm(y, statistics, x, weights());
  saved.push(x);
  saved.push(statistics);
  return y;
}

Buffer Norm::backward(const Pass& pass, Tensor dy, Tensor residual, Saved& saved) {
  const Buffer statistics = saved.pop();
  const Buffer x = saved.pop();
  Buffer dx = pass.allocate(x.columns);
  const auto [dgain, write] = gain_.gradient();
  const Tensor dbias = bias_ ? bias_->gradient().tensor : Tensor{};
  pass.operators().norm_gradient({dx, dgain, dbias, write}, dy, residual, x, statistics, weights());
  return dx;
}

}  // namespace braid
