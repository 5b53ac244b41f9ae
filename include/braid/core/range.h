#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace braid {

using std::int32_t;
using std::int64_t;
using std::uint32_t;
using std::uint64_t;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

/// The indices from `begin` up to, but not including, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(int64_t index) const { return begin <= index && index < end; }
  constexpr Range shifted(int64_t offset) const { return {begin + offset, end + offset}; }
  constexpr Range scaled(int64_t factor) const { return {begin * factor, end * factor}; }
  constexpr Range intersect(Range other) const {
    const int64_t first = std::max(begin, other.begin);
    return {first, std::max(first, std::min(end, other.end))};
  }
  bool operator==(const Range&) const = default;
};

/// Part `index` of `count` items cut into `parts` runs whose sizes differ by at most one, the larger ones first.
constexpr Range split(int64_t count, int64_t parts, int64_t index) {
  const auto start = [&](int64_t part) { return part * (count / parts) + std::min(part, count % parts); };
  return {start(index), start(index + 1)};
}

/// `range` cut into runs of `length`, of which the last may be shorter.
inline std::vector<Range> runs_of(Range range, int64_t length) {
  std::vector<Range> runs;
  for (int64_t begin = range.begin; begin < range.end; begin += length) {
    runs.push_back({begin, std::min(begin + length, range.end)});
  }
  return runs;
}

}  // namespace braid
