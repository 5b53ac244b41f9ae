#pragma once

#include <cmath>

#include <braid/kernels/operators.h>

namespace braid {

/// Which elements a dropout keeps. All devices share this arithmetic.
///
/// The element at global index i draws the 16-bit half i % 8 of the sequence's words at i / 8, low halves first.
class DropoutMask {
 public:
  explicit DropoutMask(const Dropout& dropout)
      : random_(dropout.random),
        first_(static_cast<uint64_t>(dropout.first)),
        threshold_(static_cast<uint32_t>(std::lround(dropout.rate * draws))) {}

  constexpr bool keeps_all() const { return threshold_ == 0; }
  /// Exact.
  constexpr float keep_probability() const { return static_cast<float>(draws - threshold_) / draws; }

  /// Bit i says whether element `index + i` is kept, for each i below `count`, which is at most 16.
  constexpr uint32_t kept(int64_t index, int count) const {
    const uint64_t global = first_ + static_cast<uint64_t>(index);
    const int skipped = static_cast<int>(global % group_size);
    uint32_t bits = 0;
    for (int done = 0; done < skipped + count; done += group_size) {
      bits |= kept_of_group((global + done) / group_size) << done;
    }
    return bits >> skipped;
  }

 private:
  static constexpr uint32_t draws = 1 << 16;
  static constexpr int group_size = 8;

  constexpr uint32_t kept_of_group(uint64_t group) const {
    const auto pair = [&](uint32_t word) {
      return (word % draws >= threshold_ ? 1U : 0U) | (word / draws >= threshold_ ? 2U : 0U);
    };
    const auto words = random_.words(group);
    return pair(words[0]) | pair(words[1]) << 2 | pair(words[2]) << 4 | pair(words[3]) << 6;
  }

  RandomSequence random_;
  uint64_t first_;
  uint32_t threshold_;  // smaller draws are dropped
};

}  // namespace braid
