#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>

namespace braid::emulated {

/// Device and pinned memory. A block starts as NaN, and an inaccessible page follows it.
///
/// Device memory is closed to the host by a protection key, which is per thread and costs nothing to switch. Where
/// there are no keys it is closed by mprotect, which lets other threads through while device work runs, and
/// blocks of more than 32 MiB stay open.
class Memory {
 public:
  static constexpr uint64_t capacity = uint64_t{16} << 30;  ///< Of each device.
  static constexpr int pinned = -1;                         ///< In place of a device's index.

  Memory();

  void* allocate(int owner, uint64_t bytes);
  void free(int owner, void* data);
  /// Takes memory that nothing addresses, such as a library's own buffers, and gives it back.
  void charge(int device, uint64_t bytes);
  void refund(int device, uint64_t bytes) { charged_[device] -= bytes; }
  uint64_t used(int owner) const;

  /// The owner of the one block that holds all of these bytes. `what` names them in a refusal.
  int owner_of(const void* data, uint64_t bytes, std::string_view what) const;
  /// Refuses bytes that `device` cannot address: all but its own and pinned ones.
  void check_reachable(int device, const void* data, uint64_t bytes, std::string_view what) const;
  bool on_device(const void* data) const;

  /// Opens or closes device memory to the calling thread.
  void set_open(bool open) const;

 private:
  struct Block {
    int owner;
    uint64_t bytes;
    std::byte* pages;
    uint64_t page_bytes;  // without the guard page
  };

  const Block* find(const void* data, uint64_t bytes) const;

  std::map<uintptr_t, Block> blocks_;
  std::map<int, uint64_t> charged_;  // by device
  int key_;
  int pattern_;  // a file of NaN, which blocks map copy-on-write, so that untouched pages cost nothing
};

}  // namespace braid::emulated
