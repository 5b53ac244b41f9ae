#pragma once

#include <vector>

#include "kernels/cuda/runtime.h"

namespace braid::cuda {

/// Scratch memory for one operator at a time. It grows to what a run needs, mostly in its first step.
class Workspace {
 public:
  /// Aligned, and valid for work that is queued before the next call.
  template <class T = std::byte>
  T* reserve(int64_t count) {
    const int64_t bytes = count * int64_t{sizeof(T)};
    if (bytes > capacity_) {
      // Outgrown blocks are kept, since queued work uses them and freeing would wait for all streams.
      const int64_t capacity = std::max({bytes, std::min(2 * capacity_, capacity_ + most_growth), least_bytes});
      blocks_.push_back(allocate_on_device(capacity));
      capacity_ = capacity;
    }
    return blocks_.empty() ? nullptr : reinterpret_cast<T*>(blocks_.back().get());
  }

 private:
  static constexpr int64_t least_bytes = int64_t{4} << 20;
  static constexpr int64_t most_growth = int64_t{256} << 20;  // beyond what is asked for

  std::vector<Memory> blocks_;
  int64_t capacity_ = 0;
};

/// Where an operator's kernels run.
struct Queue {
  cudaStream_t stream;
  Workspace& workspace;
};

}  // namespace braid::cuda
