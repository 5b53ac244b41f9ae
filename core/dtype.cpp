#include <braid/core/dtype.h>

#include <array>

namespace braid {

std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, 6> names{"fp32", "bf16", "fp64", "int32", "int64", "fp16"};
  return names.at(static_cast<size_t>(dtype));
}

}  // namespace braid
