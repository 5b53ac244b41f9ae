#include <braid/parallel/tensor/dropout.h>

namespace braid {

Buffer DropoutSite::forward(const Pass& pass, Tensor x, Tensor residual) const {
  const int64_t first_token = pass.batch.first_sample * pass.batch.length + pass.first_token();
  const Dropout mask{drops(pass) ? rate_ : 0, random_.branch(pass.training_step.value_or(0)), first_token * x.columns};
  Buffer y = pass.allocate(x.columns);
  pass.operators().dropout(y, x, residual, mask);
  return y;
}

}  // namespace braid
