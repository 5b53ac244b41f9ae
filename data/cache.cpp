#include "data/cache.h"

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <random>
#include <thread>
#include <utility>

#include <unistd.h>

#include <braid/core/host.h>
#include "core/check.h"
#include "core/checksum.h"
#include "io/file.h"
#include "io/folders.h"

namespace braid {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto poll_interval = 50ms;
constexpr size_t most_mapped_files = 256;  // a quarter of the usual limit on descriptors

// A draft's name goes on with its machine, its process and a random part, each after a space.
std::string draft_prefix() { return fmt::format("{}-draft ", cache_mark); }

// Containers may share a host's name, but not its numbers for processes.
std::string local_prefix() {
  std::error_code unknown;
  const std::string machine = host_name() + fs::read_symlink("/proc/self/ns/pid", unknown).string();
  return fmt::format("{}{} ", draft_prefix(), checksum_of(machine));
}

// Locks cannot tell, since some file systems have none. Another machine's process shows only by what it writes.
bool is_abandoned(const fs::path& draft) {
  const std::string name = draft.filename();
  if (const std::string local = local_prefix(); name.starts_with(local)) {
    return kill(std::atoi(name.c_str() + local.size()), 0) != 0 && errno == ESRCH;
  }
  std::error_code error;
  fs::file_time_type written = fs::last_write_time(draft, error);
  for (fs::recursive_directory_iterator entry(draft, error), end; !error && entry != end; entry.increment(error)) {
    written = std::max(written, entry->last_write_time(error));
  }
  return !error && written < fs::file_time_type::clock::now() - 24h;
}

// An entry's lock. Its holder tells those who wait how far it is, in another file, since SMB lets none read this one.
// Where the file system has no locks, each process builds the entry, and the first to finish publishes it.
class BuildLock {
 public:
  explicit BuildLock(const fs::path& entry)
      : file_(File::extend(entry.string() + ".lock")), notes_(entry.string() + ".progress") {}
  BuildLock(const BuildLock&) = delete;
  BuildLock& operator=(const BuildLock&) = delete;
  ~BuildLock() {
    std::error_code harmless;
    if (noted_ != Clock::time_point()) fs::remove(notes_, harmless);
  }

  /// Returns once this process has the lock, or the entry is there.
  void await(const fs::path& entry, std::string_view task, std::chrono::duration<double> patience,
             const OnDataProgress& report) {
    std::string note;
    for (auto changed = Clock::now(); file_.lock() == LockResult::held_by_another && !is_folder(entry);
         std::this_thread::sleep_for(poll_interval)) {
      DataProgress progress{task};
      std::string holder;
      std::ifstream lines(notes_);
      std::getline(lines >> progress.done >> progress.total >> std::ws, holder);
      if (!holder.empty()) {
        const std::string now = fmt::format("{} {}", progress.done, holder);
        if (std::exchange(note, now) != now) changed = Clock::now();
        holder_ = holder;
        last_ = progress;
      }
      require<Error>(Clock::now() - changed < patience,
                     "{}: {} holds this lock, but has made no progress in {} for {:g} s; end it, or set another "
                     "data.cache_dir",
                     file_.path().string(), holder_, task, patience.count());
      report({task, last_.done, last_.total});
    }
  }

  void note(const DataProgress& progress) {
    if (Clock::now() - noted_ < poll_interval) return;
    noted_ = Clock::now();
    File notes = File::extend(notes_);  // closing it sends the line to a network file system's server
    notes.truncate(0);
    notes.append(fmt::format("{} {} process {} on {}\n", progress.done, progress.total, getpid(), host_name()));
  }

 private:
  File file_;
  fs::path notes_;
  std::string holder_ = "another process";
  DataProgress last_;
  Clock::time_point noted_;
};

fs::path temporary_parent() {
  const char* parent = std::getenv("TMPDIR");
  return parent != nullptr && *parent != '\0' ? parent : "/tmp";
}

// An entry's seal has two checksums: one of its files' sizes and times, which is quick to compare, and one of their
// content, which decides if the first differs.
constexpr std::string_view seal_name = "seal";

std::vector<WatchedFile> sealed_files(const fs::path& entry) {
  std::vector<WatchedFile> files;
  for (const std::string& name : list_folder(entry)) {
    if (name != seal_name) files.emplace_back(entry / name);
  }
  return files;
}

std::string checksum_of_times(std::span<const WatchedFile> files) {
  std::string times;
  for (const WatchedFile& file : files) times += fmt::format("{} {}\n", file.size(), file.modified_ns());
  return checksum_of(times);
}

std::string checksum_of_contents(std::span<const WatchedFile> files, const OnDataProgress& progress) {
  std::string checksums;
  for (const FileIdentity& file : identify_files(files, {}, progress)) checksums += file.checksum;
  return checksum_of(checksums);
}

}  // namespace

void remove_abandoned_drafts(const fs::path& parent) {
  for (const std::string& name : list_folder(parent)) {
    std::error_code not_ours;
    if (name.starts_with(draft_prefix()) && is_abandoned(parent / name)) fs::remove_all(parent / name, not_ours);
  }
}

DraftFolder::DraftFolder() : DraftFolder(temporary_parent()) {
  fs::permissions(path_, fs::perms::owner_all);
  remove_abandoned_drafts(path_.parent_path());
}

DraftFolder::DraftFolder(const fs::path& parent) {
  path_ = parent / fmt::format("{}{} {:08x}", local_prefix(), getpid(), std::random_device()());
  make_folders(path_);
}

DraftFolder::~DraftFolder() {
  std::error_code left_for_the_next;
  fs::remove_all(path_, left_for_the_next);
}

Cache::Cache(fs::path folder, std::chrono::duration<double> patience, OnDataProgress progress)
    : folder_(std::move(folder)),
      patience_(patience),
      progress_(progress ? std::move(progress) : [](const DataProgress&) {}) {}

fs::path Cache::obtain(std::string_view task, const std::string& key, const Build& build) {
  fs::path entry = build_once(task, key, [&](const fs::path& draft, const OnDataProgress& progress) {
    build(draft, progress);
    const std::vector<WatchedFile> files = sealed_files(draft);
    write_new_file(draft / seal_name, checksum_of_times(files) + checksum_of_contents(files, progress));
  });
  if (!is_present(entry / seal_name)) fail_damaged_entry(entry);
  const std::string seal = File::open(entry / seal_name).read_all();
  const std::vector<WatchedFile> files = sealed_files(entry);
  const std::string times = checksum_of_times(files);
  if (seal.starts_with(times)) return entry;
  // The verdict is an empty entry, so that a cache that was copied is read through once, and by one process.
  build_once("hashing", fmt::format("sound at {}: {}", times, key),
             [&](const fs::path&, const OnDataProgress& progress) {
               if (!seal.ends_with(checksum_of_contents(files, progress))) fail_damaged_entry(entry);
             });
  return entry;
}

WatchedFile Cache::open(const fs::path& file) {
  WatchedFile watched(file);
  if (opened_files_++ < most_mapped_files) watched.map();
  return watched;
}

fs::path Cache::build_once(std::string_view task, const std::string& key, const Build& build) {
  if (folder_.empty()) folder_ = temporary_.emplace().path();
  fs::path entry = folder_ / (checksum_of(key) + std::string(cache_mark));
  if (is_folder(entry)) return entry;
  require_writable(folder_, "data.cache_dir");
  make_folders(folder_);
  BuildLock lock(entry);
  lock.await(entry, task, patience_, progress_);
  if (is_folder(entry)) return entry;

  if (!std::exchange(swept_, true)) remove_abandoned_drafts(folder_);
  const DraftFolder draft(folder_);
  build(draft.path(), [&](const DataProgress& progress) {
    lock.note(progress);
    progress_(progress);
  });
  flush_folder(draft.path());
  std::error_code error;
  fs::rename(draft.path(), entry, error);
  // Where locks do not work, another process may have been first, with the same result.
  require<Error>(is_folder(entry), "{}: cannot write: {}", entry.string(), error.message());
  return entry;
}

void fail_damaged_entry(const fs::path& entry) {
  fail<DataError>("{}: this part of the cache is damaged; remove it, and it will be made again", entry.string());
}

}  // namespace braid
