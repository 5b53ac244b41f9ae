#pragma once

#include <optional>
#include <vector>

#include <braid/core/arena.h>
#include <braid/memory/offload.h>

namespace braid {

/// A vector of a rank's lasting state, on the device or offloaded.
struct Shard {
  Buffer values;                  ///< Has no data if it is offloaded.
  std::optional<int64_t> offset;  ///< In the Storage.
};

/// What the caller does with a run of a shard, which decides whether that is fetched and written back.
enum class Access : std::uint8_t { read, overwrite, modify };

/// A run of a Shard, on the device for a while.
struct ShardHandle {
  Buffer values;
  Event arrived;
  Range destination;  ///< The bytes of the Storage that it is written back to, if any.
};

/// Holds a rank's shards of master weights, moments and gradients, and is all that knows of offload (as in ZeRO-Offload
/// and ZeRO-Infinity). Fetching a shard that lives on the device gives a view, at no cost. Offloaded ones travel on a
/// stream for each direction, so a caller that fetches early and awaits write-backs late overlaps both with its work.
class ShardStore {
 public:
  /// Without a `storage`, nothing is offloaded. All arguments must outlive the store.
  ShardStore(Device& device, Arena& arena, Storage* storage);

  /// Zeros.
  Shard allocate(Category category, DType dtype, int64_t count);
  int64_t offloaded_bytes() const { return offloaded_bytes_; }

  /// Starts bringing a run to the device. It has only one handle at a time.
  ShardHandle fetch(const Shard& shard, Range run, Access use);
  /// Holds later operators until it has arrived.
  Tensor await(ShardHandle& handle);
  /// Starts storing a run that was awaited. Its memory stays taken until await_write_backs().
  void write_back(ShardHandle handle);
  void await_write_backs();
  /// All four in turn, with `work` on the whole shard in between.
  void with_shard(const Shard& shard, Access use, const std::function<void(Tensor)>& work);

  /// Copy a run to and from pinned memory, by the compute stream's next synchronize() at the latest. That stream must
  /// have been synchronised since the last write_back().
  void read(const Shard& shard, Range run, std::byte* pinned);
  void write(const Shard& shard, Range run, const std::byte* pinned);

 private:
  Device& device_;
  Arena& arena_;
  Storage* storage_;
  Stream* inbound_ = nullptr;
  Stream* outbound_ = nullptr;
  int64_t offloaded_bytes_ = 0;
  std::vector<ShardHandle> writing_back_;  // `arrived` is their arrival in the storage
};

}  // namespace braid
