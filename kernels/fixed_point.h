#pragma once

#include <array>
#include <limits>

#include <braid/core/range.h>

namespace braid {

// Fixed-point numbers, whose sums do not depend on their order. All devices share this arithmetic.

/// An int64 gradient is its value times this.
inline constexpr double fixed_scale = 0x1p48;
/// No limit that to_fixed() takes is larger.
inline constexpr float largest_fixed_limit = 0x1p14F;

/// The nearest fp32. Only the conversion rounds, since the scale is a power of two.
constexpr float fixed_to_float(int64_t value) {
  return static_cast<float>(value) * static_cast<float>(1 / fixed_scale);
}

inline constexpr int64_t exact_sum_words = 6;

/// A whole number in digits of 32 bits, the lowest first. Each has a word of 64 bits, so that many such numbers can be
/// added word by word before carrying.
struct ExactSum {
  static constexpr int digit_bits = 32;
  static constexpr uint64_t base = uint64_t{1} << digit_bits;

  std::array<uint64_t, exact_sum_words> words{};

  constexpr ExactSum& operator+=(const ExactSum& other) {
    for (int index = 0; index < exact_sum_words; ++index) words[index] += other.words[index];
    return *this;
  }

  /// The one form of this number in which all words but the last are below the base.
  constexpr ExactSum carried() const {
    ExactSum result = *this;
    for (int index = 0; index + 1 < exact_sum_words; ++index) {
      result.words[index + 1] += result.words[index] / base;
      result.words[index] %= base;
    }
    return result;
  }
};

/// A running sum of squares, in 192 bits.
class SquareSum {
 public:
  constexpr void add(int64_t value) {
    const auto square = static_cast<__uint128_t>(__int128_t{value} * value);
    low_ += square;
    high_ += low_ < square ? 1 : 0;
  }

  constexpr ExactSum digits() const {
    const auto digit = [](__uint128_t bits, int index) -> uint64_t {
      return static_cast<uint32_t>(bits >> (index * ExactSum::digit_bits));
    };
    return {{digit(low_, 0), digit(low_, 1), digit(low_, 2), digit(low_, 3), digit(high_, 0), digit(high_, 1)}};
  }

 private:
  __uint128_t low_ = 0;
  uint64_t high_ = 0;
};

/// What round_squares() assigns. The products are exact, so a compiler may fuse them without changing a bit.
constexpr double unscaled_squares(const ExactSum& total, int64_t faults) {
  if (faults != 0) return std::numeric_limits<double>::infinity();
  const ExactSum digits = total.carried();
  double value = 0;
  for (int index = exact_sum_words - 1; index >= 0; --index) {
    value = value * ExactSum::base + static_cast<double>(digits.words[index]);
  }
  return value / (fixed_scale * fixed_scale);
}

}  // namespace braid
