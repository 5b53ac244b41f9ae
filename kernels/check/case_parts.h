#pragma once

#include <tuple>
#include <type_traits>

#include "kernels/check/cases.h"

namespace braid::doctor {

/// The four runs of operator_cases().
std::vector<OperatorCase> vector_cases();
std::vector<OperatorCase> layer_cases();
std::vector<OperatorCase> update_cases();
std::vector<OperatorCase> gemma_cases();

/// The arguments come in braces, which evaluates them in order and so fixes their random values.
template <class... Parameters>
Call call(void (Operators::*method)(Parameters...),
          const std::type_identity_t<std::tuple<std::decay_t<Parameters>...>>& arguments) {
  return
      [=](Operators& operators) { std::apply([&](const auto&... each) { (operators.*method)(each...); }, arguments); };
}

inline Tensor scalar(Operands& make, double value) {
  return make.given(DType::f64, 1, 1, [=](int64_t) { return value; });
}

}  // namespace braid::doctor
