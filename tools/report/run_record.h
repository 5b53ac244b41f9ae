#pragma once

#include <optional>

#include <braid/config/config.h>
#include <braid/telemetry/metrics.h>
#include "engine/telemetry/profile.h"

namespace braid::report {

using BytesByCategory = decltype(MemoryUsage::at_peak);

/// What a run's folder says of the run. Only metrics.jsonl must be there.
struct RunRecord {
  /// `path` is the folder, or a checkpoint in it. Throws a DataError or a ConfigError that names the file and the
  /// place.
  static RunRecord load(const std::filesystem::path& path);

  std::filesystem::path folder;  ///< Canonical.
  std::string name;
  std::optional<Config> config;
  std::vector<StepMetrics> steps;  ///< In rising order.
  std::string status = "unfinished";
  std::optional<int64_t> best_checkpoint;  ///< Its step.
  std::vector<BytesByCategory> memory;     ///< Each rank's at its peak, if that is known.
  std::optional<Profile> profile;
  std::vector<Straggler> stragglers;
  std::vector<std::string> notes;  ///< On what was left out.
};

}  // namespace braid::report
