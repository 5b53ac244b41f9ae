#pragma once

#include <braid/comm/world.h>
#include <braid/config/config.h>
#include <braid/core/log.h>
#include "engine/telemetry/analysis.h"
#include "engine/telemetry/timed.h"

namespace braid {

/// Times a few steps of every run on all ranks, and those that telemetry.trace_steps asks for. Rank 0 writes the
/// profile and the trace. Without an `output` it does nothing.
class Profiler {
 public:
  /// The first three must outlive it.
  Profiler(const Config& config, const World& world, TimedDevice& device, RankFacts facts, Log log);

  void start_step(int64_t step);
  /// Once the step has synchronised.
  void finish_step();
  /// Collective, between steps. Hands the timed steps to rank 0, unless more follow at once and this is not the `last`.
  void publish(bool last);

 private:
  struct TimedStep {
    int64_t step;
    RankTimeline timeline;
  };

  bool is_traced(int64_t step) const;
  /// `taken` counts this job's steps, with that one.
  bool is_timed(int64_t step, int64_t taken) const;
  /// Collective. Returns every rank's value on rank 0, and nothing elsewhere.
  std::vector<std::string> collect(std::string value) const;
  void publish(TimedStep timed, bool newest);

  const Config& config_;
  const World& world_;
  TimedDevice& device_;
  RankFacts facts_;
  Log log_;
  int64_t step_ = 0;
  int64_t taken_ = 0;
  std::vector<TimedStep> pending_;
  bool introduced_ = false;
  Profile profile_;                 // on rank 0
  std::optional<TraceFile> trace_;  // on rank 0
};

}  // namespace braid
