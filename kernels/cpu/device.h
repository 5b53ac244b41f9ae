#pragma once

#include <memory>
#include <optional>

#include <braid/core/device.h>

namespace braid::cpu {

struct DeviceOptions {
  int threads = 1;
  /// Matrix products give the same bits with any number of threads, as all other operators always do.
  bool deterministic = false;
  /// The test mode: streams run as late as events allow, in an order drawn from this seed, and memory that is fresh
  /// or discarded holds NaN.
  std::optional<uint64_t> late_seed;
};

std::unique_ptr<Device> make_device(const DeviceOptions& options = {});

}  // namespace braid::cpu
