#if defined(BRAID_CPU_QUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_QUANTIZE_INL_H
#undef BRAID_CPU_QUANTIZE_INL_H
#else
#define BRAID_CPU_QUANTIZE_INL_H
#endif

#include <bit>
#include <cmath>

#ifdef __SSE2__
#include <pmmintrin.h>
#endif

#include "kernels/compression.h"
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

using Signed = hn::RebindToSigned<Floats>;
using Codes = hn::Rebind<int8_t, Floats>;

/// As Workers::share(), but `body(items)` keeps denormals, as a GPU does.
inline void share_with_denormals(const Workers& workers, int64_t count, int64_t cost,
                                 const std::function<void(Range)>& body) {
  workers.share(count, cost, [&](Range items, int) {
#ifdef __SSE2__
    const unsigned saved = _mm_getcsr();
    _mm_setcsr(saved & ~(_MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON));
    body(items);
    _mm_setcsr(saved);
#else
    body(items);
#endif
  });
}

HWY_INLINE hn::Vec<Signed> magnitudes(Vector values) {
  return hn::BitCast(Signed(), values) & hn::Set(Signed(), magnitude_mask);
}

/// The bits of a block's scale.
inline int32_t scale_of(const float* values) {
  auto largest = hn::Zero(Signed());
  for (int64_t index = 0; index < quantized_block; index += lanes) {
    largest = hn::Max(largest, magnitudes(load(values + index)));
  }
  const int32_t bits = hn::GetLane(hn::MaxOfLanes(Signed(), largest));
  return bits < infinity_bits ? std::bit_cast<int32_t>(std::bit_cast<float>(bits) / largest_code) : nan_bits;
}

inline void quantize_block(int32_t* words, float* values, bool sound) {
  words[0] = sound ? scale_of(values) : nan_bits;
  auto* codes = reinterpret_cast<int8_t*>(words + 1);
  if (words[0] == nan_bits) {
    std::fill_n(codes, quantized_block, 0);
    return;
  }
  const Vector scale = all(std::bit_cast<float>(words[0]));
  const Vector divisor = words[0] == 0 ? all(1) : scale;
  for (int64_t index = 0; index < quantized_block; index += lanes) {
    const Vector value = load(values + index);
    // A denormal scale has so few digits that a quotient can pass the largest code.
    const auto code = hn::NearestInt(hn::Clamp(value / divisor, all(-largest_code), all(largest_code)));
    hn::StoreU(hn::DemoteTo(Codes(), code), Codes(), codes + index);
    store(values + index, value - hn::ConvertTo(Floats(), code) * scale);
  }
}

inline void quantize(const Workers& workers, Tensor packed, Tensor values, Tensor guard) {
  const bool sound = std::isfinite(*guard.row<double>());
  share_with_denormals(workers, values.count() / quantized_block, quantized_block, [&](Range blocks) {
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      quantize_block(packed.row<int32_t>() + block * quantized_words, values.row<float>() + block * quantized_block,
                     sound);
    }
  });
}

inline void dequantize_block(float* to, const int32_t* words, Write write) {
  const Vector scale = all(std::bit_cast<float>(words[0]));
  const auto* codes = reinterpret_cast<const int8_t*>(words + 1);
  for (int64_t index = 0; index < quantized_block; index += lanes) {
    Vector value = hn::ConvertTo(Floats(), hn::PromoteTo(Signed(), hn::LoadU(Codes(), codes + index))) * scale;
    if (write == Write::add) value = load(to + index) + value;
    store(to + index, hn::IfThenElse(hn::IsNaN(value), all(std::bit_cast<float>(nan_bits)), value));
  }
}

inline void dequantize(const Workers& workers, Tensor to, Tensor packed, Write write) {
  share_with_denormals(workers, to.count() / quantized_block, quantized_block, [&](Range blocks) {
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      dequantize_block(to.row<float>() + block * quantized_block, packed.row<int32_t>() + block * quantized_words,
                       write);
    }
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
