#pragma once

#include <braid/comm/world.h>
#include <braid/engine/engine.h>
#include "comm/preconnected.h"
#include "engine/step/model_access.h"
#include "engine/telemetry/profile.h"
#include "engine/telemetry/timed.h"

namespace braid {

/// All that a rank holds on its device, made and destroyed in a safe order.
class Rank {
 public:
  /// Collective. Opens and checks the device, rehearses, connects and checks the groups, and takes the arena.
  Rank(const Job& job, const World& world, const EngineOptions& options);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  TimedDevice& device() { return timed_device_; }
  RankFacts facts(const Job& job, int rank);
  const MemoryUsage& planned_memory() const { return resources_.planned; }
  MemoryUsage used_memory() const { return trainer_.memory_usage(); }
  /// About how much of the arena is host memory that the system has yet to provide.
  int64_t untouched_host_bytes() const;
  const Transport& transport() const { return *resources_.transport; }
  /// Without what the check at the start sent.
  int64_t bytes_sent() const { return transport().bytes_sent() - sent_in_checks_; }
  Trainer& trainer() { return trainer_; }
  StateIo& io() { return io_; }
  ModelAccess& access() { return access_; }

 private:
  /// What a rehearsal says that the trainer needs. The transport is made first, so that its library's buffers are in
  /// place when the arena is tried. It also goes first, so that after a failure it stops transfers into the rest.
  struct Resources {
    Resources(const Job& job, const World& world, const EngineOptions& options, Device& device);

    MemoryUsage planned;
    std::optional<Arena> arena;
    ModelAccess::Scratch scratch;
    std::unique_ptr<Storage> storage;  // null without offload
    std::optional<PreconnectedTransport> transport;
  };

  std::unique_ptr<Device> device_;
  TimedDevice timed_device_{*device_};
  Resources resources_;
  int64_t sent_in_checks_ = resources_.transport->bytes_sent();
  TimedTransport timed_transport_{*resources_.transport};
  Trainer trainer_;
  StateIo io_;
  ModelAccess access_;
};

}  // namespace braid
