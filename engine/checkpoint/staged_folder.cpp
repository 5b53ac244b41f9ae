#include "engine/checkpoint/staged_folder.h"

#include <algorithm>
#include <sstream>

#include <unistd.h>

#include "core/check.h"
#include "io/folders.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

// A stage is the hidden folder .OUT.PID.partial, with these in it.
constexpr const char* stage_files = "files";
constexpr const char* stage_lock = "lock";
constexpr const char* stage_moves = "moves";  // the files' names, once they begin to move into an existing folder

constexpr const char* last_to_move = "config.json";  // until it is there, no reader takes the folder for a model

bool is_stage_of(const fs::path& out, std::string_view name) {
  const std::string prefix = fmt::format(".{}.", out.filename().string());
  if (!name.starts_with(prefix)) return false;
  const size_t end = name.find_first_not_of("0123456789", prefix.size());
  return end > prefix.size() && end != name.npos && name.substr(end) == ".partial";
}

}  // namespace

StagedFolder::StagedFolder(const fs::path& out)
    : out_(fs::weakly_canonical(fs::absolute(out))), fills_(is_present(out)) {
  if (!out_.has_filename()) out_ = out_.parent_path();
  require<ConfigError>(!fills_ || is_folder(out), "{}: not a folder; export to a new or empty folder", out.string());
  require_writable(out, "export");
  clear_leftovers(out_.parent_path());
  clear_leftovers(out_);
  if (const std::vector<std::string> names = fills_ ? list_folder(out) : std::vector<std::string>{}; !names.empty()) {
    fail<ConfigError>("{}: the folder is not empty (it has {}); export to a new or empty folder", out.string(),
                      names.front());
  }
  stage_ = (fills_ ? out_ : out_.parent_path()) / fmt::format(".{}.{}.partial", out_.filename().string(), getpid());
  make_folders(path());
  lock_ = File::extend(stage_ / stage_lock);
  lock_->lock();
}

StagedFolder::~StagedFolder() {
  lock_.reset();
  try {
    discard(stage_);
  } catch (const Error&) {
    return;  // the next export clears it
  }
}

fs::path StagedFolder::path() const { return stage_ / stage_files; }

void StagedFolder::publish() {
  flush_folder(path());
  if (fills_) {
    std::vector<std::string> names = list_folder(path());
    std::ranges::stable_partition(names, [](const std::string& name) { return name != last_to_move; });
    std::string moves;
    for (const std::string& name : names) moves += name + "\n";
    write_new_file(stage_ / stage_moves, moves);
    for (const std::string& name : names) move_to_new(path() / name, out_ / name);
    flush_folder(out_);
  } else {
    move_to_new(path(), out_);
  }
  flush_parents(out_);
}

void StagedFolder::clear_leftovers(const fs::path& folder) const {
  if (!may_change_folder(folder)) return;
  for (const std::string& name : list_folder(folder)) {
    if (!is_stage_of(out_, name)) continue;
    require<ConfigError>(File::extend(folder / name / stage_lock).lock() != LockResult::held_by_another,
                         "{}: another export is writing this folder; wait for it, or choose another", out_.string());
    discard(folder / name);
  }
}

void StagedFolder::discard(const fs::path& stage) const {
  const fs::path files = stage / stage_files;
  if (is_present(stage / stage_moves) && is_present(files / last_to_move)) {
    std::istringstream names(File::open(stage / stage_moves).read_all());
    for (std::string name; std::getline(names, name);) {
      if (is_plain_name(name) && !is_present(files / name)) remove_tree(out_ / name);
    }
  }
  // Where locks do not work, its export may still be running, and must never publish a part of its files.
  if (is_present(files)) move_to_new(files, stage / "discarded");
  remove_tree(stage);
}

}  // namespace braid
