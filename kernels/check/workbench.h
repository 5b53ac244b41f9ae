#pragma once

#include <functional>
#include <limits>
#include <vector>

#include <braid/core/device.h>

namespace braid::doctor {

/// A tensor's contents: the value at each index, counted row after row.
using Values = std::function<double(int64_t index)>;

/// Owns tensors on a device, and moves their values through pinned memory.
class Workbench {
 public:
  /// With a `period`, a tensor repeats its rows after about that many values. The device copies those, so even the
  /// largest tensor is quickly filled.
  explicit Workbench(Device& device, int64_t period = std::numeric_limits<int64_t>::max());
  Workbench(const Workbench&) = delete;
  Workbench& operator=(const Workbench&) = delete;
  ~Workbench();

  Tensor put(DType dtype, int64_t rows, int64_t columns, const Values& values);
  /// Waits for the compute stream. Rows may be padded.
  std::vector<double> get(Tensor tensor);

  Device& device() const { return device_; }
  /// Of all tensors so far.
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* staging(int64_t bytes);

  Device& device_;
  int64_t period_;
  std::vector<Memory> blocks_;
  int64_t bytes_ = 0;
  Memory staging_;
  int64_t staging_bytes_ = 0;
};

}  // namespace braid::doctor
