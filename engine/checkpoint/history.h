#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <braid/core/log.h>
#include <braid/core/range.h>
#include <braid/telemetry/metrics.h>

namespace braid {

// The checkpoints of a run, by their folders' names and markers. Only the job that holds the run's lock changes them.

/// A file of one of these names in a checkpoint keeps it from being removed.
inline constexpr const char* milestone_marker = "KEEP";
inline constexpr const char* damage_marker = "DAMAGED";
inline constexpr const char* best_marker = "BEST";
/// A checkpoint with this file was saved only for being the best. It takes no other's place, and goes once it is not.
inline constexpr const char* extra_marker = "EXTRA";

/// What the best one's marker holds.
struct BestMark {
  double val_loss = 0;
  std::string data;  ///< A fingerprint of the validation data. Losses on other data say nothing about this one.
};

/// The committed ones, newest first. A checkpoint's own folder gives just itself.
std::vector<std::filesystem::path> list_checkpoints(const std::filesystem::path& folder);
/// The first of those.
std::optional<std::filesystem::path> find_checkpoint(const std::filesystem::path& folder);

/// Throws a DataError that lists the run's checkpoints, if `folder` names one that it does not have.
void refuse_absent_step(const std::filesystem::path& folder);
/// The step in a checkpoint's name.
int64_t step_of_checkpoint(const std::filesystem::path& checkpoint);

/// Where a checkpoint is written before its commit. `writer` sets a job apart from one that has yet to notice its end.
std::filesystem::path draft_folder(const std::filesystem::path& run, int64_t step, std::string_view writer);
/// Its name after the commit: step-N, or step-N.2 and so on where a damaged one has that.
std::filesystem::path committed_folder(const std::filesystem::path& draft, int64_t step);

/// Keeps it from ever being removed.
void mark_milestone(const std::filesystem::path& checkpoint);
/// Notes why a checkpoint could not be read or, given no reason, that it could. Never throws for a full disk.
void mark_damage(const std::filesystem::path& checkpoint, std::string_view reason);

void mark_best(const std::filesystem::path& checkpoint, const BestMark& mark);
/// The best one on this validation data, of those up to `last_step` that are not known to be damaged.
std::optional<BestCheckpoint> find_best(const std::filesystem::path& run, std::string_view data, int64_t last_step);

/// Those that remove_old_checkpoints() looks at, newest first: all but milestones, damaged and read-only ones.
std::vector<std::filesystem::path> removable_checkpoints(const std::filesystem::path& run);

// A run need not end over what it cannot remove, so these only warn.

/// Takes the marker off all that were the best before `best`. One that was so on other data becomes a milestone.
void unmark_former_bests(const std::filesystem::path& best, std::string_view data, const Log& warn);
/// Keeps the best and `keep` that are not extra, counting back from `newest`, which was just committed. Any after it
/// could not be read, and stay. None is ever visible in part.
void remove_old_checkpoints(const std::filesystem::path& newest, int64_t keep, const Log& warn);
/// Removes what a killed job left of drafts and of removals.
void remove_leftovers(const std::filesystem::path& run, const Log& warn);

}  // namespace braid
