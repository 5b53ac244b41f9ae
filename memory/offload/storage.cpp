#include <algorithm>

#include <braid/memory/offload.h>
#include "core/background.h"
#include "core/check.h"
#include "io/file.h"

namespace braid {
namespace {

class HostStorage final : public Storage {
 public:
  HostStorage(Device& device, int64_t bytes) : memory_(device.allocate_pinned(bytes)), bytes_(bytes) {
    std::fill_n(memory_.get(), bytes, std::byte{});
  }

  void fetch(Stream& stream, Tensor to, int64_t offset) override { stream.upload(to, memory_.get() + offset); }
  void store(Stream& stream, int64_t offset, Tensor from) override {
    require(offset + from.bytes() <= bytes_, "a run offloads more than its rehearsal did");
    stream.download(memory_.get() + offset, from);
  }

  void read(int64_t offset, std::span<std::byte> to) const override {
    std::copy_n(memory_.get() + offset, to.size(), to.begin());
  }
  void write(int64_t offset, std::span<const std::byte> from) override {
    std::ranges::copy(from, memory_.get() + offset);
  }

 private:
  Memory memory_;
  int64_t bytes_;
};

/// Where the host cannot address the device, transfers pass through a pinned buffer for each direction.
class DiskStorage final : public Storage {
 public:
  DiskStorage(Device& device, int64_t bytes, const std::filesystem::path& folder)
      : file_(File::scratch(folder, bytes)) {
    if (device.traits().host_addressable) return;
    inbound_ = device.allocate_pinned(bounce_bytes);
    outbound_ = device.allocate_pinned(bounce_bytes);
  }

  void fetch(Stream& stream, Tensor to, int64_t offset) override {
    for_runs(to, offset, inbound_, [&](Tensor run, int64_t at, std::span<std::byte> bytes) {
      stream.call_host(background_.call([=, this] { read(at, bytes); }));
      if (inbound_) stream.upload(run, bytes.data());
    });
  }

  void store(Stream& stream, int64_t offset, Tensor from) override {
    for_runs(from, offset, outbound_, [&](Tensor run, int64_t at, std::span<std::byte> bytes) {
      if (outbound_) stream.download(bytes.data(), run);
      stream.call_host(background_.call([=, this] { write(at, bytes); }));
    });
  }

  void read(int64_t offset, std::span<std::byte> to) const override { file_.read(offset, to); }
  void write(int64_t offset, std::span<const std::byte> from) override { file_.write(offset, from); }

 private:
  static constexpr int64_t bounce_bytes = int64_t{8} << 20;

  /// Calls `body` with each run of the tensor, its place in the file, and the bytes that the host reads or writes.
  template <class Body>
  static void for_runs(Tensor tensor, int64_t offset, const Memory& bounce, const Body& body) {
    const int64_t element = size_of(tensor.dtype);
    for (const Range elements : runs_of({0, tensor.count()}, bounce_bytes / element)) {
      const Tensor run = tensor.slice(elements);
      body(run, offset + elements.begin * element,
           std::span(bounce ? bounce.get() : run.row<std::byte>(), run.bytes()));
    }
  }

  File file_;
  Memory inbound_;
  Memory outbound_;
  Background background_{2};  // last, so that it finishes first
};

class MetaStorage final : public Storage {
 public:
  void fetch(Stream& stream, Tensor to, int64_t /*offset*/) override { stream.upload(to, nullptr); }
  void store(Stream& stream, int64_t /*offset*/, Tensor from) override { stream.download(nullptr, from); }
  void read(int64_t /*offset*/, std::span<std::byte> /*to*/) const override {}
  void write(int64_t /*offset*/, std::span<const std::byte> /*from*/) override {}
};

}  // namespace

std::unique_ptr<Storage> make_host_storage(Device& device, int64_t bytes) {
  return std::make_unique<HostStorage>(device, bytes);
}

std::unique_ptr<Storage> make_disk_storage(Device& device, int64_t bytes, const std::filesystem::path& folder) {
  return std::make_unique<DiskStorage>(device, bytes, folder);
}

std::unique_ptr<Storage> make_meta_storage() { return std::make_unique<MetaStorage>(); }

}  // namespace braid
