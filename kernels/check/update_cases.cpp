#include "kernels/check/case_parts.h"

namespace braid::doctor {
namespace {

// The rate is large, so that a wrong step is not lost in the weights' rounding.
Update unrounded_update(Operands& make, const Problem& size) {
  return {.weights = make.result(make.random_fp32(1, size.parameters)),
          .gradient = make.random_fp32(1, size.parameters),
          .squared_norm = scalar(make, 9),
          .clip_norm = size.options ? 2.0F : 0.0F,
          .rate = 0.25F,
          .weight_decay = 0.1F};
}

Update update(Operands& make, const Problem& size) {
  Update result = unrounded_update(make, size);
  if (make.dtype() == DType::bf16) result.rounded = make.result(make.blank(DType::bf16, 1, size.parameters));
  return result;
}

AdamW moments(Operands& make, const Problem& size) {
  return {.first_moment = make.result(make.random_fp32(1, size.parameters)),
          .second_moment = make.result(make.positive(size.parameters)),
          .beta1 = 0.9,
          .beta2 = 0.95,
          .epsilon = 0.01F,
          .step = 3};
}

Call adamw(Operands& make, const Problem& size) {
  return call(&Operators::adamw, {update(make, size), moments(make, size)});
}

Tensor lamb_squares(Operands& make) {
  return make.given(DType::f64, 1, 2, [](int64_t which) { return which == 0 ? 9 : 4; });
}

Call lamb_moments(Operands& make, const Problem& size) {
  return call(&Operators::lamb_moments,
              {make.result(lamb_squares(make)), unrounded_update(make, size), moments(make, size)});
}

Call lamb(Operands& make, const Problem& size) {
  return call(&Operators::lamb, {update(make, size), moments(make, size), lamb_squares(make)});
}

Call sgd(Operands& make, const Problem& size) {
  if (!size.options) return call(&Operators::sgd, {update(make, size), Tensor{}, 0.0F});
  return call(&Operators::sgd, {update(make, size), make.result(make.random_fp32(1, size.parameters)), 0.9F});
}

}  // namespace

std::vector<OperatorCase> update_cases() {
  return {
      {"adamw", adamw},
      {"lamb_moments", lamb_moments},
      {"lamb", lamb},
      {"sgd", sgd},
  };
}

}  // namespace braid::doctor
