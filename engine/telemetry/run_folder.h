#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <braid/telemetry/metrics.h>
#include "engine/telemetry/event_log.h"
#include "io/file.h"

namespace braid {

/// What summary.json says, beside the baseline, which the folder has in its first line of metrics.
struct RunSummary {
  RunStatus status = RunStatus::done;
  int64_t steps = 0;
  int64_t skipped_steps = 0;
  std::optional<BestCheckpoint> best;
  std::map<std::string, double> passes;  ///< Over each source of a mixture.
  /// Counts by their names, for each of the data sets that lost tokens.
  std::map<std::string, std::map<std::string, int64_t>> overlong;
  std::vector<std::string> ranks;  ///< From RunFolder::summarise().
};

/// Writes config.yaml, metrics.jsonl, its copy for TensorBoard, and summary.json. The rank that holds the RunLock has
/// it.
class RunFolder {
 public:
  static constexpr const char* config_name = "config.yaml";
  static constexpr const char* metrics_name = "metrics.jsonl";
  static constexpr const char* summary_name = "summary.json";
  static constexpr const char* events_name = "tensorboard";

  /// A line of metrics.jsonl, without its end, and back. A DataError says what is wrong with a line.
  static std::string format(const StepMetrics& metrics);
  static StepMetrics parse(const std::string& line);
  /// One rank's entry in the summary.
  static std::string summarise(const RankUsage& usage);

  /// For a run that goes on after `step`. Once it does, lines for later steps are dropped.
  RunFolder(const std::filesystem::path& folder, std::string_view config_yaml, int64_t step, bool tensorboard);

  /// That of the last line that was kept, or 0.
  int64_t last_kept_step() const { return last_kept_step_; }
  void append(const StepMetrics& metrics);
  /// Returns once the lines are on disk. Any thread may call it.
  void flush() { metrics_.flush(); }
  void finish(const RunSummary& run);

 private:
  void move_on();
  void align_events();

  std::filesystem::path folder_;
  std::string config_yaml_;
  File metrics_;
  std::optional<EventLog> events_;
  int64_t kept_bytes_ = 0;
  int64_t last_kept_step_ = 0;
  bool moved_on_ = false;
};

}  // namespace braid
