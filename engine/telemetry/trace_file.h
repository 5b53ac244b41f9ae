#pragma once

#include "engine/telemetry/analysis.h"
#include "io/file.h"

namespace braid {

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
