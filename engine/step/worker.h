#pragma once

#include <braid/comm/world.h>
#include <braid/engine/engine.h>
#include "comm/preconnected.h"
#include "engine/step/model_access.h"
#include "engine/telemetry/profile.h"
#include "engine/telemetry/timed.h"

namespace braid {

/// All that one rank holds on its device, made and destroyed in a safe order.
class Worker {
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

  std::unique_ptr<Device> bare_device_;

 public:
  /// Collective. Opens and checks the device, rehearses, connects and checks the groups, and takes the arena.
  Worker(const Job& job, const World& world, const EngineOptions& options);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  /// Collective. Starts from the weights of a stored model.
  void load_weights(const StoredModel& model);

  const MemoryUsage& planned_memory() const { return resources_.planned; }
  /// About how much of the arena is host memory that the system has yet to provide.
  int64_t untouched_host_bytes() const;
  const Transport& transport() const { return *resources_.transport; }
  /// Without what the check at the start sent.
  int64_t bytes_sent() const { return transport().bytes_sent() - sent_in_checks_; }
  RankFacts facts();

  TimedDevice device{*bare_device_};

 private:
  Resources resources_;
  int64_t sent_in_checks_ = resources_.transport->bytes_sent();
  TimedTransport timed_transport_{*resources_.transport};

 public:
  Trainer trainer;
  StateIo io;
  ModelAccess access;
};

}  // namespace braid
