#pragma once

#include <array>
#include <map>
#include <memory>
#include <string_view>

#include <braid/core/device.h>

namespace braid {

enum class Category : std::uint8_t { parameters, gradients, optimizer, activations, buffers };

inline constexpr std::array<std::string_view, 5> category_names{"parameters", "gradients", "optimizer", "activations",
                                                                "buffers"};

struct MemoryUsage {
  int64_t peak_bytes = 0;                                ///< The most that was allocated at once.
  std::array<int64_t, category_names.size()> at_peak{};  ///< That figure by Category.
  int64_t extent_bytes = 0;                              ///< The capacity that this needed, gaps included.
  int64_t offloaded_bytes = 0;             ///< State outside the device, and not part of the figures above.
  int64_t offloaded_activation_bytes = 0;  ///< Likewise, and always in the host's memory.
};

/// A tensor that shares ownership of its block in an Arena.
class Buffer : public Tensor {
 public:
  Buffer() = default;
  Buffer(Tensor view, std::shared_ptr<void> block) : Tensor(view), block_(std::move(block)) {}

  /// Another view into the same block, which keeps all of it.
  Buffer view(Tensor part) const { return {part, block_}; }

 private:
  std::shared_ptr<void> block_;
};

/// Hands out all of a rank's tensors from one allocation, and counts them.
///
/// Blocks are ordered by the compute stream: one that the host frees now may be written by the next operator. So
/// another stream waits for the compute stream before it touches a block, and the compute stream waits for it before
/// the block is freed. Placement depends only on the sequence of calls, never on the capacity, so a rehearsal on the
/// meta device finds the exact capacity that a run needs.
class Arena {
 public:
  Arena(Device& device, int64_t capacity);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  /// Uninitialised, contiguous and aligned. The arena must outlive it.
  Buffer allocate(Category category, DType dtype, int64_t rows, int64_t columns);

  const MemoryUsage& usage() const { return usage_; }
  int64_t live_bytes() const;

 private:
  int64_t take(int64_t bytes);
  void give_back(Range block);

  Device& device_;
  int64_t capacity_;
  Memory memory_;
  std::map<int64_t, int64_t> gaps_;  // begin to end, all below top_ and never adjacent
  int64_t top_ = 0;
  std::array<int64_t, category_names.size()> live_{};
  MemoryUsage usage_;
};

/// Such as "parameters 1.2 GiB, gradients 2.4 GiB, ...".
std::string describe(const MemoryUsage& usage);

}  // namespace braid
