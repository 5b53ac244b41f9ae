#pragma once

#include <filesystem>
#include <optional>

#include "braid/engine/job.h"

namespace braid {

/// The run that an `output` holds already.
struct EarlierRun {
  std::filesystem::path source;  ///< Its newest checkpoint that has a sound manifest, or else its config.yaml.
  Config config;
  bool saved = false;  ///< `source` is a checkpoint.

  /// Empty for a folder without results. Throws a ConfigError for one with results that no run could continue.
  static std::optional<EarlierRun> find(const Config& config);

  /// Throws a ConfigError that shows the differences unless `job` is this run, perhaps longer or in another
  /// layout.
  void require_continued_by(const Job& job) const;
};

/// Ends a message that refuses to resume.
inline constexpr std::string_view how_to_branch =
    "Earlier results are never overwritten. To go on from them in another way, set another output, and "
    "checkpoint.from to this one.";

}  // namespace braid
