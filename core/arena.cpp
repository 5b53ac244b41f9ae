#include <braid/core/arena.h>

#include <numeric>

#include <braid/core/text.h>
#include "core/check.h"

namespace braid {

Arena::Arena(Device& device, int64_t capacity)
    : device_(device), capacity_(capacity), memory_(device.allocate(std::max(capacity, Device::alignment))) {}

int64_t Arena::live_bytes() const { return std::accumulate(live_.begin(), live_.end(), int64_t{0}); }

Buffer Arena::allocate(Category category, DType dtype, int64_t rows, int64_t columns) {
  const int64_t bytes = round_up(rows * columns * size_of(dtype), Device::alignment);
  if (bytes == 0) return {Tensor::matrix(nullptr, dtype, rows, columns), nullptr};

  const int64_t offset = take(bytes);
  int64_t& live = live_.at(static_cast<size_t>(category));
  live += bytes;
  if (live_bytes() > usage_.peak_bytes) {
    usage_.peak_bytes = live_bytes();
    usage_.at_peak = live_;
  }
  usage_.extent_bytes = std::max(usage_.extent_bytes, top_);

  std::byte* data = memory_.get() + offset;
  device_.claim(data, bytes);
  const auto free = [this, &live, offset, bytes](void*) {
    device_.discard(memory_.get() + offset, bytes);
    live -= bytes;
    give_back({offset, offset + bytes});
  };
  return {Tensor::matrix(data, dtype, rows, columns), std::shared_ptr<void>(data, free)};
}

// The smallest gap that fits, else the top.
int64_t Arena::take(int64_t bytes) {
  const auto size = [](auto gap) { return gap->second - gap->first; };
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (size(gap) >= bytes && (best == gaps_.end() || size(gap) < size(best))) best = gap;
  }
  if (best == gaps_.end()) {
    if (bytes > capacity_ - top_) {
      fail<DeviceError>("out of memory: {} more do not fit in an arena of {} ({})", format_bytes(bytes),
                        format_bytes(capacity_), describe({.at_peak = live_}));
    }
    return std::exchange(top_, top_ + bytes);
  }
  const auto [begin, end] = *best;
  gaps_.erase(best);
  if (begin + bytes < end) gaps_.emplace(begin + bytes, end);
  return begin;
}

void Arena::give_back(Range block) {
  auto next = gaps_.lower_bound(block.begin);
  if (next != gaps_.end() && next->first == block.end) {
    block.end = next->second;
    next = gaps_.erase(next);
  }
  if (next != gaps_.begin() && std::prev(next)->second == block.begin) {
    block.begin = std::prev(next)->first;
    gaps_.erase(std::prev(next));
  }
  if (block.end == top_) {
    top_ = block.begin;
  } else {
    gaps_.emplace(block.begin, block.end);
  }
}

std::string describe(const MemoryUsage& usage) {
  std::string text;
  for (size_t i = 0; i < category_names.size(); ++i) {
    text += fmt::format("{}{} {}", i ? ", " : "", category_names[i], format_bytes(usage.at_peak[i]));
  }
  return text;
}

}  // namespace braid
