#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "braid/core/file.h"
#include "braid/telemetry/metrics.h"

namespace braid {

/// Writes config.yaml, metrics.jsonl and summary.json, and never replaces a file. One rank has it.
class RunFolder {
 public:
  /// A name in `folder` that a run would write too, if there is one.
  static std::optional<std::string> earlier_result(const std::filesystem::path& folder);
  /// One rank's entry in the summary.
  static std::string summarise(const RankUsage& usage);

  RunFolder(const std::filesystem::path& folder, std::string_view config_yaml);

  void append(const StepMetrics& metrics);
  /// `ranks` are from summarise().
  void finish(int64_t steps, int64_t skipped_steps, std::span<const std::string> ranks);

 private:
  std::filesystem::path folder_;
  File metrics_;
};

}  // namespace braid
