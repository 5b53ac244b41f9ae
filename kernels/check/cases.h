#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "kernels/check/operands.h"
#include "kernels/check/problem.h"

namespace braid::doctor {

/// Queues one operator. It may be repeated.
using Call = std::function<void(Operators&)>;

/// How to call an operator, on any device and at any size.
struct OperatorCase {
  std::string_view name;
  Call (*prepare)(Operands& make, const Problem& size);
  /// How often a device may round intermediate values to the type under test.
  int inner_roundings = 0;
};

/// One for each operator, in the order of operators.h.
std::span<const OperatorCase> operator_cases();

}  // namespace braid::doctor
