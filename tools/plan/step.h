#pragma once

#include <vector>

#include <braid/core/device.h>
#include <braid/plan/plan.h>
#include "engine/job/job.h"
#include "kernels/meta/device.h"
#include "kernels/meta/trace.h"

namespace braid {

/// What each rank does in one training step, on a device with these traits. Setting up is left out.
std::vector<meta::Trace> trace_step(const Job& job, DeviceTraits traits = {});

/// One training step of some ranks.
struct PlannedStep {
  double seconds = 0;
  std::vector<RankPlan> ranks;  ///< With their memory, allowance, traffic and times.
};

/// How much rehearsing a step may take, in passes of a module over a micro-batch.
struct RehearsalLimits {
  int64_t passes = 0;
  /// A rank that needs more than this ends the rehearsal with a DeviceError.
  int64_t capacity = meta::unlimited_bytes;
};

/// Cuts a job's model into chunks once, and keeps the cut in the job's configuration for as long as it lives. Otherwise
/// each rank that is rehearsed searches for the same cut again.
class SharedCut {
 public:
  explicit SharedCut(Job& job);
  SharedCut(const SharedCut&) = delete;
  SharedCut& operator=(const SharedCut&) = delete;
  ~SharedCut() { layers_ = std::move(given_); }

 private:
  std::vector<int64_t>& layers_;
  std::vector<int64_t> given_;
};

/// Those of the job's train.device.
DeviceTraits traits_of(const Job& job);

/// Traces `ranks` and simulates them on `cluster`. They wait for no rank that is left out.
///
/// Once a pipeline is full, each round of micro-batches is like the last. So if the step is beyond `limits`, two
/// shorter ones are rehearsed, and every figure is extrapolated. The job's batch is changed meanwhile.
PlannedStep plan_step(Job& job, const Cluster& cluster, const std::vector<RankPlan>& ranks, RehearsalLimits limits);

}  // namespace braid
