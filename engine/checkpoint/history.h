#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include <braid/core/log.h>
#include <braid/core/range.h>

namespace braid {

// The checkpoints of a run, by their folders' names alone. Only the job that holds the run's lock changes them.

/// A file of one of these names in a checkpoint keeps it from being removed.
inline constexpr const char* milestone_marker = "KEEP";
inline constexpr const char* damage_marker = "DAMAGED";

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

/// Those that remove_old_checkpoints() counts, newest first: all but the marked and the read-only ones.
std::vector<std::filesystem::path> removable_checkpoints(const std::filesystem::path& run);

// A run need not end over what it cannot remove, so these two only warn.

/// Keeps `keep` of them, counting back from `newest`, which was just committed. Any after it could not be read, and
/// stay. None is ever visible in part.
void remove_old_checkpoints(const std::filesystem::path& newest, int64_t keep, const Log& warn);
/// Removes what a killed job left of drafts and of removals.
void remove_leftovers(const std::filesystem::path& run, const Log& warn);

}  // namespace braid
