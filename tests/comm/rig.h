#pragma once

#include <cstring>
#include <numeric>

#include "tests/comm/back_ends.h"

namespace braid::test {

/// One rank's device and transport, with a communicator over all ranks. It reaches device memory only by copies.
class Rig {
 public:
  Rig(const BackEnd& back_end, const World& world)
      : device_(back_end.make_device(world)), transport_(back_end.make_transport(world, *device_)) {
    std::vector<int> members(world.size());
    std::iota(members.begin(), members.end(), 0);
    everyone_ = transport_->connect({"everyone", members});
  }

  Device& device() { return *device_; }
  Stream& stream() { return device_->compute(); }
  Transport& transport() { return *transport_; }
  Communicator& everyone() { return *everyone_; }

  /// Returns once the values are on the device.
  template <class T>
  Tensor upload(DType dtype, const std::vector<T>& values) {
    const int64_t bytes = std::ssize(values) * size_of(dtype);
    const Tensor tensor = Tensor::vector(keep(device_->allocate(bytes + 1)), dtype, std::ssize(values));
    std::byte* const pinned = keep(device_->allocate_pinned(bytes + 1));
    if (bytes > 0) std::memcpy(pinned, values.data(), bytes);
    stream().upload(tensor, pinned);
    stream().synchronize();
    return tensor;
  }

  /// The bytes of a tensor, as values of type T.
  template <class T>
  std::vector<T> download(Tensor tensor) {
    std::byte* const pinned = keep(device_->allocate_pinned(tensor.bytes() + 1));
    stream().download(pinned, tensor);
    stream().synchronize();
    std::vector<T> values(tensor.bytes() / sizeof(T));
    if (!values.empty()) std::memcpy(values.data(), pinned, tensor.bytes());
    return values;
  }

 private:
  std::byte* keep(Memory memory) { return memory_.emplace_back(std::move(memory)).get(); }

  std::unique_ptr<Device> device_;
  std::vector<Memory> memory_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Communicator> everyone_;
};

}  // namespace braid::test
