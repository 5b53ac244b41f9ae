#pragma once

#include <array>
#include <span>
#include <string_view>

#include <braid/core/range.h>

namespace braid {

/// Philox4x32-10 (Salmon et al., 2011): four random words as a pure function of a key and a 128-bit counter.
constexpr std::array<uint32_t, 4> philox(uint64_t key, uint64_t counter_low, uint64_t counter_high) {
  const auto low = [](uint64_t word) { return static_cast<uint32_t>(word); };
  const auto high = [](uint64_t word) { return static_cast<uint32_t>(word >> 32); };
  std::array<uint32_t, 4> state{low(counter_low), high(counter_low), low(counter_high), high(counter_high)};
  std::array<uint32_t, 2> keys{low(key), high(key)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * state[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * state[2];
    state = {high(second) ^ state[1] ^ keys[0], low(second), high(first) ^ state[3] ^ keys[1], low(first)};
    keys = {keys[0] + 0x9E3779B9, keys[1] + 0xBB67AE85};
  }
  return state;
}

/// An endless random sequence, named by its purpose, that can be read at any index. Indices are global coordinates,
/// so a value does not depend on which rank draws it, or when.
class RandomSequence {
 public:
  RandomSequence() = default;
  RandomSequence(uint64_t seed, std::string_view purpose);

  /// An independent sequence for each index, which may branch in turn.
  RandomSequence branch(uint64_t index) const;

  constexpr std::array<uint32_t, 4> words(uint64_t index) const { return philox(seed_, index, purpose_); }
  /// The standard normal values at indices `first` onward.
  void normal(int64_t first, std::span<float> values) const;

 private:
  uint64_t seed_ = 0;
  uint64_t purpose_ = 0;
};

}  // namespace braid
