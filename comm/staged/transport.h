#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include <braid/comm/communicator.h>
#include <braid/comm/world.h>

namespace braid::gpu {

/// One communicator's pinned memory. Its calls are on one stream, so each may use all of it.
class StagingArea {
 public:
  StagingArea(Device& device, int64_t piece_bytes) : device_(device), piece_bytes_(piece_bytes) { grow(piece_bytes); }

  int64_t piece_bytes() const { return piece_bytes_; }

  /// Room for a call that is about to be queued on `stream`.
  std::byte* reserve(Stream& stream, int64_t bytes) {
    stream_ = &stream;
    if (bytes > capacity_) grow(std::max(bytes, 2 * capacity_));
    return blocks_.back().get();
  }

  /// Waits for the calls that use it.
  void drain() const {
    if (stream_ != nullptr) stream_->synchronize();
  }

 private:
  // Outgrown blocks are kept, since queued calls use them.
  void grow(int64_t bytes) {
    blocks_.push_back(device_.allocate_pinned(bytes));
    capacity_ = bytes;
  }

  Device& device_;
  int64_t piece_bytes_;
  std::vector<Memory> blocks_;
  int64_t capacity_ = 0;
  Stream* stream_ = nullptr;
};

/// Runs calls on device tensors as calls of `host` on copies in `area`.
std::unique_ptr<Communicator> make_staged_communicator(Group group, std::unique_ptr<Communicator> host,
                                                       StagingArea& area);

struct StagingOptions {
  std::string reason;                      ///< Why staging was chosen, for the description.
  int64_t piece_bytes = int64_t{8} << 20;  ///< Larger collectives go through pinned memory a piece at a time.
};

/// A transport for any device: a call downloads its tensors, runs on the host, and uploads the results, all on its
/// stream. Each communicator pins one piece, or as much as its largest exchange needs.
std::unique_ptr<Transport> stage_over_ucx(Device& device, const World& world, const StagingOptions& options);

}  // namespace braid::gpu
