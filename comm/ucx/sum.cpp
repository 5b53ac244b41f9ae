#include "comm/ucx/sum.h"

#include <array>

namespace braid::ucx {
namespace {

// Memory limits these loops, so the baseline's vectors suffice. Each element is read before it is written.
template <class To, class Wide, class Left, class Right>
void add(To* to, const Left* left, const Right* right, int64_t count) {
#pragma omp simd
  for (int64_t index = 0; index < count; ++index) to[index] = To(Wide(left[index]) + Wide(right[index]));
}

template <class T, class Wide = T>
void sum_as(Tensor result, std::span<const void* const> terms) {
  constexpr int64_t tile = 1024;
  std::array<Wide, tile> partial;
  const size_t last = terms.size() - 1;
  for (int64_t begin = 0; begin < result.count(); begin += tile) {
    const int64_t count = std::min(tile, result.count() - begin);
    const auto term = [&](size_t index) { return static_cast<const T*>(terms[index]) + begin; };
    T* const to = result.row<T>() + begin;
    if (last == 1) {
      add<T, Wide>(to, term(0), term(1), count);
      continue;
    }
    add<Wide, Wide>(partial.data(), term(0), term(1), count);
    for (size_t index = 2; index < last; ++index) add<Wide, Wide>(partial.data(), partial.data(), term(index), count);
    add<T, Wide>(to, partial.data(), term(last), count);
  }
}

}  // namespace

void sum(Tensor result, std::span<const void* const> terms) {
  switch (result.dtype) {
    case DType::f32:
      return sum_as<float>(result, terms);
    case DType::bf16:
      return sum_as<BFloat16, float>(result, terms);
    case DType::f64:
      return sum_as<double>(result, terms);
    case DType::i32:
      return sum_as<uint32_t>(result, terms);
    case DType::i64:
      return sum_as<uint64_t>(result, terms);
    case DType::f16:
      break;
  }
}

}  // namespace braid::ucx
