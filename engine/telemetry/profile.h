#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <braid/core/arena.h>
#include "engine/telemetry/time_use.h"

namespace braid {

/// Who a rank is, and how much it has to do.
struct RankFacts {
  std::string host;
  std::string device;
  int data = 0;  ///< Its place in the mesh.
  int tensor = 0;
  int pipeline = 0;
  int64_t cost = 0;        ///< The sum of Module::cost() over its stage.
  int64_t parameters = 0;  ///< Those that it computes with.
  std::array<int64_t, category_names.size()> bytes{};
};

/// A stretch of a timeline, in seconds from the first rank's start.
struct TimelineBar {
  std::string name;
  double begin = 0;
  double end = 0;
};

struct TimelineRow {
  int rank = 0;
  std::vector<TimelineBar> passes;  ///< Such as "F0.2" or "update", each with the waits in it.
  std::vector<TimelineBar> waits;   ///< Named by their TimeUse.
};

/// profile.json: where the time of a run's latest timed steps went.
struct Profile {
  static constexpr const char* file_name = "profile.json";

  struct Step {
    int64_t step = 0;
    std::vector<TimeSplit> ranks;
  };

  /// Throws a DataError that names the file and the key.
  static Profile load(const std::filesystem::path& file);
  /// Replaces the file in one go. It does not wait for the disk, which may be busy with a checkpoint, so a crash of the
  /// machine can leave it empty.
  void save(const std::filesystem::path& file) const;

  std::vector<RankFacts> ranks;
  std::vector<Step> steps;
  std::vector<TimelineRow> timeline;  ///< Of the last of those, for the ranks of shown_ranks().
};

/// All of `count` ranks, or as many evenly spaced ones as a picture has room for.
std::vector<int> shown_ranks(int count);

}  // namespace braid
