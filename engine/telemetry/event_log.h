#pragma once

#include <filesystem>
#include <optional>

#include <braid/telemetry/metrics.h>
#include "io/file.h"

namespace braid {

/// A run's metrics as TensorBoard's event files. Each job adds a file, since a TensorBoard that is running never reads
/// a part of one twice.
class EventLog {
 public:
  /// Cuts the steps after `step` off the files in `folder`. Returns the last step that they then have, or 0.
  static int64_t cut_after(const std::filesystem::path& folder, int64_t step);

  /// Writes nothing before the first step.
  explicit EventLog(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void append(const StepMetrics& metrics);

 private:
  std::filesystem::path folder_;
  std::optional<File> file_;
};

}  // namespace braid
