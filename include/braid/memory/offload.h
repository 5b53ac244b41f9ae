#pragma once

#include <filesystem>
#include <span>

#include <braid/config/choices.h>
#include <braid/core/device.h>

namespace braid {

/// Where offloaded state lives: a run of bytes outside the device, zero at first. Destroy it before the device memory
/// that its transfers use.
class Storage {
 public:
  virtual ~Storage() = default;

  /// These queue a transfer of a contiguous tensor. All fetches use one stream, and all stores another.
  virtual void fetch(Stream& stream, Tensor to, int64_t offset) = 0;
  virtual void store(Stream& stream, int64_t offset, Tensor from) = 0;

  /// These block, and need every store to have finished.
  virtual void read(int64_t offset, std::span<std::byte> to) const = 0;
  virtual void write(int64_t offset, std::span<const std::byte> from) = 0;
};

/// Pinned memory.
std::unique_ptr<Storage> make_host_storage(Device& device, int64_t bytes);
/// A file in `folder` that has no name, so it is gone however the process ends. Its space is taken at once.
std::unique_ptr<Storage> make_disk_storage(Device& device, int64_t bytes, const std::filesystem::path& folder);
/// For the meta device: any size, and no contents.
std::unique_ptr<Storage> make_meta_storage();

}  // namespace braid
