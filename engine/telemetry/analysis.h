#pragma once

#include <span>
#include <unordered_map>

#include "engine/telemetry/profile.h"
#include "engine/telemetry/timeline.h"
#include "io/file.h"

namespace braid {

/// Whether calls on the stream or group of this name can involve several pipeline stages.
bool may_cross_stages(std::string_view stream);

/// One step of all ranks, on one clock.
///
/// Ranks on one machine share a clock. Those of different machines are set against each other by the step's all-reduce
/// of its totals, which ends on all ranks within the network's latency.
class StepAnalysis {
 public:
  /// Has a timeline for each of `ranks`. Spans without a `call_id` may be left out, at the cost of row().
  StepAnalysis(std::vector<RankTimeline> timelines, std::span<const RankFacts> ranks);

  /// Each `start` is on rank 0's clock.
  const std::vector<RankTimeline>& timelines() const { return timelines_; }
  /// The earliest of those.
  double start() const { return start_; }

  TimeSplit split(int rank) const;
  /// Leaves out what is too short to be seen in a picture of the whole step.
  TimelineRow row(int rank) const;

  /// When the bubble in a wait ends, in seconds into the rank's step. The rest of it is use_of() its stream.
  double bubble_end(int rank, const Span& wait) const;
  TimeUse use_of(std::string_view stream) const;

 private:
  void align_clocks();

  std::vector<RankTimeline> timelines_;
  TimeUse outermost_ = TimeUse::tensor;  // of the axes with several ranks
  double start_ = 0;
  std::unordered_map<std::string, double> complete_;  // when the last rank of each call came to it
};

/// Steps of all ranks in the Trace Event format, which Perfetto reads. A rank is a process, and a stream a thread. The
/// file is complete after each step.
class TraceFile {
 public:
  /// Replaces the file. Times count from `origin`, on rank 0's clock.
  TraceFile(const std::filesystem::path& path, std::span<const RankFacts> ranks, double origin);

  void append(int64_t step, const StepAnalysis& analysis);

 private:
  /// The number of the rank's thread for a stream. A new one is first named in `events`.
  int thread_of(int rank, const std::string& stream, std::string& events);

  File file_;
  double origin_;
  std::map<std::pair<int, std::string>, int> threads_;
};

}  // namespace braid
