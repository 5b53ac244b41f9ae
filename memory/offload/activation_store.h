#pragma once

#include <map>

#include <braid/core/arena.h>
#include <braid/memory/offload.h>

namespace braid {

/// An activation that is in the storage, or on its way there or back.
struct OffloadedActivation {
  Buffer values;  ///< Has no data while the activation is only in the storage.
  Event moved;
  int64_t offset = 0;
};

/// Keeps activations outside the device between a forward pass and its backward pass. They travel on a stream for each
/// direction, so a caller that computes between the two halves of a move hides it.
class ActivationStore {
 public:
  /// Without a `storage` it must not be used. All arguments must outlive it.
  ActivationStore(Device& device, Arena& arena, Storage* storage);

  /// The size that the storage has needed so far.
  int64_t offloaded_bytes() const { return offloaded_bytes_; }

  /// Starts storing a contiguous buffer, which operators may go on reading.
  OffloadedActivation offload(const Buffer& values);
  /// Holds later operators until it is stored, and lets go of the buffer.
  void release(OffloadedActivation& activation);
  /// Starts bringing a released one back.
  void fetch(OffloadedActivation& activation);
  /// Holds later operators until it has arrived, and frees its place in the storage.
  Buffer take(OffloadedActivation activation);

 private:
  Device& device_;
  Arena& arena_;
  Storage* storage_;
  Stream* inbound_ = nullptr;
  Stream* outbound_ = nullptr;
  int64_t offloaded_bytes_ = 0;
  std::multimap<int64_t, int64_t> free_offsets_;  // by size, of which a model has one or a few
};

}  // namespace braid
