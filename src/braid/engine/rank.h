#pragma once

#include "braid/comm/world.h"
#include "braid/engine/engine.h"
#include "braid/engine/model_access.h"
#include "braid/telemetry/timing/profile.h"
#include "braid/telemetry/timing/timed_device.h"
#include "braid/telemetry/timing/timed_transport.h"

namespace braid {

/// All that a rank holds on its device, made and destroyed in a safe order.
class Rank {
 public:
  /// Collective. Opens and checks the device, sizes the arena by a rehearsal, and connects.
  Rank(const Job& job, const World& world, const EngineOptions& options);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  TimedDevice& device() { return timed_device_; }
  RankFacts facts(const Job& job, int rank);
  const MemoryUsage& planned_memory() const { return planned_; }
  MemoryUsage used_memory() const { return trainer_.memory_usage(); }
  /// About how much of the arena is host memory that the system has yet to provide.
  int64_t untouched_host_bytes() const;
  const Transport& transport() const { return *transport_; }
  /// Without what the check at the start sent.
  int64_t bytes_sent() const { return transport_->bytes_sent() - sent_in_checks_; }
  Trainer& trainer() { return trainer_; }
  StateIo& io() { return io_; }
  ModelAccess& access() { return access_; }

 private:
  std::unique_ptr<Device> device_;
  TimedDevice timed_device_{*device_};
  MemoryUsage planned_;
  Arena arena_;
  ModelAccess::Scratch scratch_;
  std::unique_ptr<Storage> storage_;      // null without offload
  std::unique_ptr<Transport> transport_;  // after a failure, stops transfers before the arena goes
  int64_t sent_in_checks_ = transport_->bytes_sent();
  TimedTransport timed_transport_{*transport_};
  Trainer trainer_;
  StateIo io_;
  ModelAccess access_;
};

}  // namespace braid
