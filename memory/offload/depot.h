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

/// A run of a Shard, on the device for a while.
struct Loan {
  enum class Use : std::uint8_t { read, overwrite, modify };

  Buffer values;
  Event arrived;
  Range destination;  ///< The bytes of the Storage that it goes back to, if any.
};

/// Keeps shards, and lends them to operators. Those on the device are lent in place, at no cost. Offloaded ones travel
/// on a stream for each direction, so a caller that borrows early and awaits returns late overlaps both with its work.
class Depot {
 public:
  /// Without a `storage`, nothing is offloaded. All arguments must outlive the depot.
  Depot(Device& device, Arena& arena, Storage* storage);

  /// Zeros.
  Shard allocate(Category category, DType dtype, int64_t count);
  int64_t offloaded_bytes() const { return offloaded_bytes_; }

  /// Starts fetching. A run is lent only once at a time.
  Loan borrow(const Shard& shard, Range run, Loan::Use use);
  /// Holds later operators until the loan has arrived.
  Tensor await(Loan& loan);
  /// Starts storing a loan that was awaited. Its memory stays taken until await_returns().
  void give_back(Loan loan);
  void await_returns();

  /// Copy a run to and from pinned memory, by the compute stream's next synchronize() at the latest. That stream must
  /// have been synchronised since the last give_back().
  void read(const Shard& shard, Range run, std::byte* pinned);
  void write(const Shard& shard, Range run, const std::byte* pinned);

 private:
  Device& device_;
  Arena& arena_;
  Storage* storage_;
  Stream* inbound_ = nullptr;
  Stream* outbound_ = nullptr;
  int64_t offloaded_bytes_ = 0;
  std::vector<Loan> returning_;  // `arrived` is their arrival in the storage
};

}  // namespace braid
