#include "data/permutation.h"

#include <bit>
#include <utility>

#include <braid/core/random.h>
#include "core/check.h"

namespace braid {

// A Feistel network permutes the numbers of 2 x half_bits bits. Applying it again until the result is below `size`
// (cycle walking) leaves a permutation of those alone.
int64_t permute(int64_t index, int64_t size, uint64_t key) {
  require(Range{0, size}.contains(index), "cannot permute index {} of {}", index, size);
  constexpr int rounds = 8;
  constexpr int least_half_bits = 3;  // narrower networks favour some orders
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1)));
  const int half_bits = std::max(least_half_bits, (bits + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t value = index;
  do {
    uint64_t left = value >> half_bits;
    uint64_t right = value & mask;
    for (int round = 0; round < rounds; ++round) {
      left = std::exchange(right, left ^ (philox(key, right, round)[0] & mask));
    }
    value = left << half_bits | right;
  } while (value >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(value);
}

}  // namespace braid
