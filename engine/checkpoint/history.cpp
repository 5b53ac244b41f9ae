#include "engine/checkpoint/history.h"

#include <fstream>
#include <map>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "core/check.h"
#include "engine/checkpoint/manifest.h"
#include "io/folders.h"
#include "io/json.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view leftover_suffix = ".partial";

/// The step, and which of its checkpoints this is, from 1.
using Number = std::pair<int64_t, int64_t>;

std::string name_of(Number number) {
  return fmt::format("step-{}{}", number.first, number.second > 1 ? fmt::format(".{}", number.second) : "");
}

std::optional<Number> number_of(const std::string& name) {
  constexpr std::string_view prefix = "step-";
  if (!name.starts_with(prefix)) return std::nullopt;
  char* rest = nullptr;
  Number number{std::strtoll(name.c_str() + prefix.size(), &rest, 10), 1};
  if (*rest == '.') number.second = std::strtoll(rest + 1, nullptr, 10);
  return name_of(number) == name ? std::optional(number) : std::nullopt;
}

void attempt(const Log& warn, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    warn(fmt::format("warning: {}", error.what()));
  }
}

/// None also for a marker that cannot be understood.
std::optional<BestMark> read_best_mark(const fs::path& checkpoint) {
  if (!is_present(checkpoint / best_marker)) return std::nullopt;
  try {
    const JsonField mark = JsonField::load(checkpoint / best_marker);
    return BestMark{mark["val_loss"].signed_number(), mark["data"].text()};
  } catch (const DataError&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<fs::path> list_checkpoints(const fs::path& folder) {
  const fs::path parent = folder / "checkpoints";
  if (!is_present(parent)) return is_present(folder / manifest_name) ? std::vector{folder} : std::vector<fs::path>{};
  std::map<Number, fs::path, std::greater<>> numbered;
  for (const std::string& name : list_folder(parent)) {
    if (const auto number = number_of(name)) numbered[*number] = parent / name;
  }
  std::vector<fs::path> folders;
  folders.reserve(numbered.size());
  for (const auto& [number, path] : numbered) folders.push_back(path);
  return folders;
}

std::optional<fs::path> find_checkpoint(const fs::path& folder) {
  const std::vector<fs::path> all = list_checkpoints(folder);
  return all.empty() ? std::nullopt : std::optional(all.front());
}

void refuse_absent_step(const fs::path& folder) {
  const fs::path parent = (folder / "").parent_path().parent_path();
  if (is_present(folder) || parent.filename() != "checkpoints" || !is_folder(parent)) return;
  std::vector<std::string> names;
  for (const fs::path& checkpoint : list_checkpoints(parent / "..")) names.push_back(checkpoint.filename());
  fail<DataError>("{}: no such checkpoint; the run has {}", folder.string(),
                  names.empty() ? "none yet" : fmt::to_string(fmt::join(names, ", ")));
}

int64_t step_of_checkpoint(const fs::path& checkpoint) { return number_of(checkpoint.filename()).value().first; }

fs::path draft_folder(const fs::path& run, int64_t step, std::string_view writer) {
  return run / "checkpoints" / fmt::format(".step-{}.{}{}", step, writer, leftover_suffix);
}

fs::path committed_folder(const fs::path& draft, int64_t step) {
  for (int64_t copy = 1;; ++copy) {
    fs::path folder = draft.parent_path() / name_of({step, copy});
    if (!is_present(folder)) return folder;
  }
}

void mark_milestone(const fs::path& checkpoint) {
  if (std::ranges::count(removable_checkpoints(checkpoint.parent_path().parent_path()), checkpoint) == 0) return;
  write_new_file(checkpoint / milestone_marker, "");
  flush_folder(checkpoint);
}

void mark_damage(const fs::path& checkpoint, std::string_view reason) {
  std::error_code ignored;
  fs::remove(checkpoint / damage_marker, ignored);
  if (!reason.empty()) std::ofstream(checkpoint / damage_marker) << reason << '\n';
}

void mark_best(const fs::path& checkpoint, const BestMark& mark) {
  replace_file(checkpoint / best_marker,
               nlohmann::json{{"val_loss", mark.val_loss}, {"data", mark.data}}.dump() + "\n");
}

// There are two only if a job was killed before it could unmark the first.
std::optional<BestCheckpoint> find_best(const fs::path& run, std::string_view data, int64_t last_step) {
  std::optional<BestCheckpoint> best;
  for (const fs::path& folder : list_checkpoints(run)) {
    const std::optional<BestMark> mark = read_best_mark(folder);
    const int64_t step = step_of_checkpoint(folder);
    if (!mark || mark->data != data || step > last_step || is_present(folder / damage_marker)) continue;
    if (!best || mark->val_loss < best->val_loss) best = {folder, step, mark->val_loss};
  }
  return best;
}

void unmark_former_bests(const fs::path& best, std::string_view data, const Log& warn) {
  for (const fs::path& folder : list_checkpoints(best.parent_path().parent_path())) {
    if (folder == best || !is_present(folder / best_marker) || !may_change_folder(folder)) continue;
    attempt(warn, [&] {
      if (const std::optional<BestMark> mark = read_best_mark(folder); !mark || mark->data != data) {
        mark_milestone(folder);
        warn(fmt::format("{} was the best on other validation data, and stays", folder.string()));
      }
      remove_tree(folder / best_marker);
    });
  }
}

std::vector<fs::path> removable_checkpoints(const fs::path& run) {
  std::vector<fs::path> folders = list_checkpoints(run);
  std::erase_if(folders, [](const fs::path& folder) {
    return is_present(folder / milestone_marker) || is_present(folder / damage_marker) || !may_change_folder(folder);
  });
  return folders;
}

void remove_old_checkpoints(const fs::path& newest, int64_t keep, const Log& warn) {
  const fs::path parent = newest.parent_path();
  for (const fs::path& folder : removable_checkpoints(parent.parent_path())) {
    if (number_of(folder.filename()) > number_of(newest.filename())) continue;
    const bool recent = !is_present(folder / extra_marker) && keep-- > 0;
    if (recent || is_present(folder / best_marker)) continue;
    attempt(warn, [&] {
      const fs::path hidden = parent / fmt::format(".{}{}", folder.filename().string(), leftover_suffix);
      move_to_new(folder, hidden);
      remove_tree(hidden);
    });
  }
}

void remove_leftovers(const fs::path& run, const Log& warn) {
  const fs::path parent = run / "checkpoints";
  if (!is_folder(parent)) return;
  for (const std::string& name : list_folder(parent)) {
    if (name.starts_with(".step-") && name.ends_with(leftover_suffix))
      attempt(warn, [&] { remove_tree(parent / name); });
  }
}

}  // namespace braid
