#pragma once

#include <cstdint>
#include <limits>

namespace braid {

// What all devices share, so that they compress to the same bits. They also keep denormals, and round each product
// before adding it.

inline constexpr int largest_code = 127;

/// The one NaN that compression computes, since devices differ in the payload that their arithmetic leaves.
inline constexpr int32_t nan_bits = 0x7fc00000;
inline constexpr int32_t infinity_bits = 0x7f800000;
/// Under this mask, the bits of fp32 values are ordered as their magnitudes, with NaN above infinity.
inline constexpr int32_t magnitude_mask = std::numeric_limits<int32_t>::max();

/// A radix select finds the k-th largest magnitude digit by digit, from the highest. Each pass counts the digits of the
/// magnitudes that begin as `floor` does.
struct Cut {
  static constexpr int passes = 3;
  static constexpr int most_bins = 2048;
  static constexpr int shift(int pass) { return 10 * (passes - 1 - pass); }
  static constexpr int bins(int pass) { return pass == 0 ? most_bins : 1024; }

  int32_t floor;   ///< The digits found so far, and then zeros.
  int32_t wanted;  ///< How many of the magnitudes that begin so are among the k.

  /// Negative, or bins(pass) and more, for a magnitude that begins with smaller or larger digits.
  constexpr int32_t digit(int32_t magnitude, int pass) const { return (magnitude - floor) >> shift(pass); }
  /// The next cut, if `above` of the counted magnitudes have a larger digit than the k-th.
  constexpr Cut narrowed(int pass, int32_t digit, int32_t above) const {
    return {floor + (digit << shift(pass)), wanted - above};
  }
};

/// How many magnitudes of some run lie above the last cut's floor, and how many on it.
struct Tally {
  int32_t above;
  int32_t level;

  constexpr Tally operator+(Tally other) const { return {above + other.above, level + other.level}; }
  /// For the run of all values before some value: how many entries they give.
  constexpr int64_t taken(Cut cut) const { return above + (level < cut.wanted ? level : cut.wanted); }
  /// For that run: counts the next magnitude, and says whether it is among the k.
  constexpr bool admit(int32_t magnitude, Cut cut) {
    if (magnitude == cut.floor) return level++ < cut.wanted;
    above += magnitude > cut.floor ? 1 : 0;
    return magnitude > cut.floor;
  }
};

}  // namespace braid
