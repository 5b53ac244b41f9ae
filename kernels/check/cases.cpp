#include "kernels/check/cases.h"

#include "kernels/check/case_parts.h"

namespace braid::doctor {

std::span<const OperatorCase> operator_cases() {
  static const std::vector<OperatorCase> cases = [] {
    std::vector<OperatorCase> all;
    for (const auto& run : {vector_cases(), layer_cases(), update_cases()})
      all.insert(all.end(), run.begin(), run.end());
    return all;
  }();
  return cases;
}

}  // namespace braid::doctor
