#include "data/hub/repository_cache.h"

#include <algorithm>
#include <fstream>
#include <random>
#include <thread>

#include "core/check.h"
#include "io/folders.h"

namespace braid::hub {
namespace {

namespace fs = std::filesystem;

// Backup programs pass over a folder with this file in it.
constexpr std::string_view cache_tag = "Signature: 8a477f597d28d172789f06886806bc55\n";

std::string folder_name(const HubAddress& address) {
  std::string name = address.repository;
  return (address.is_dataset ? "datasets--" : "models--") + name.replace(name.find('/'), 1, "--");
}

// Unlike replace_file(), any number of processes may do this at once.
void try_to_publish(const fs::path& path, std::string_view content) {
  const fs::path draft = fmt::format("{}.{:08x}.tmp", path.string(), std::random_device()());
  std::error_code harmless;
  fs::create_directories(path.parent_path(), harmless);
  if (std::ofstream(draft) << content << std::flush) fs::rename(draft, path, harmless);
  fs::remove(draft, harmless);
}

// The Python client gives its partial files names of its own, so any file that changes counts as a sign of life.
fs::file_time_type last_change_in(const fs::path& folder) {
  fs::file_time_type last = fs::file_time_type::min();
  std::error_code gone;
  for (fs::directory_iterator entry(folder, gone), end; entry != end; entry.increment(gone))
    last = std::max(last, entry->last_write_time(gone));
  return last;
}

}  // namespace

int64_t size_on_disk(const fs::path& path) {
  std::error_code no_file;
  const auto size = fs::file_size(path, no_file);
  return no_file ? -1 : static_cast<int64_t>(size);
}

RepositoryCache::RepositoryCache(const Settings& settings, const HubAddress& address)
    : root_(settings.cache), folder_(root_ / folder_name(address)), patience_(settings.patience) {}

std::optional<std::string> RepositoryCache::read_ref(const std::string& revision) const {
  std::string commit;
  std::ifstream(folder_ / "refs" / revision) >> commit;
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

std::optional<Listing> RepositoryCache::read_listing(const std::string& commit) const {
  try {
    Listing listing = parse_cached_listing(File::open(listing_file(commit)).read_all(), listing_file(commit));
    if (std::ranges::any_of(listing, [](const auto& entry) { return entry.second.is_withheld(); })) return std::nullopt;
    return listing;
  } catch (const DataError&) {
    return std::nullopt;
  }
}

Listing RepositoryCache::list_snapshot(const std::string& commit) const {
  const fs::path folder = snapshot(commit);
  Listing listing;
  std::error_code absent;
  for (fs::recursive_directory_iterator entry(folder, absent), end; entry != end; entry.increment(absent)) {
    if (const int64_t size = size_on_disk(*entry); size >= 0)
      listing[entry->path().lexically_relative(folder)] = {size};
  }
  return listing;
}

void RepositoryCache::write_ref(const std::string& revision, const std::string& commit) const {
  if (read_ref(revision) == commit) return;
  std::error_code read_only;
  fs::create_directories(snapshot(commit), read_only);  // the Python client takes a ref without one for damage
  try_to_publish(folder_ / "refs" / revision, commit);
}

void RepositoryCache::write_listing(const std::string& commit, const Listing& listing) const {
  std::error_code read_only;
  fs::create_directories(folder_ / "snapshots", read_only);
  try_to_publish(listing_file(commit), format_cached_listing(listing));
}

bool RepositoryCache::is_writable() const {
  try {
    for (const fs::path& folder : {folder_, root_ / ".locks" / folder_.filename()}) require_writable(folder, "");
    return true;
  } catch (const ConfigError&) {
    return false;
  }
}

// Where the file system has no locks, every process goes ahead, and all write the same bytes to the same places.
File RepositoryCache::lock(const std::string& name, const std::function<void()>& on_wait) const {
  const fs::path path = root_ / ".locks" / folder_.filename() / (name + ".lock");
  for (const fs::path& folder : {folder_ / "blobs", path.parent_path()})
    require_writable(folder, "the hub's cache, which HF_HUB_CACHE or HF_HOME moves");
  make_folders(path.parent_path());
  if (!is_present(root_ / "CACHEDIR.TAG")) try_to_publish(root_ / "CACHEDIR.TAG", cache_tag);
  File file = File::extend(path);
  std::error_code not_ours;
  fs::permissions(path, fs::perms::group_write, fs::perm_options::add, not_ours);  // for a cache that a team shares

  using Clock = std::chrono::steady_clock;
  std::optional<fs::file_time_type> last_change;
  for (auto next_look = Clock::now(); file.lock() == LockResult::held_by_another;) {
    if (Clock::now() >= next_look) {
      const fs::file_time_type change = last_change_in(folder_ / "blobs");
      require<Error>(change != last_change,
                     "{}: another process holds this lock, but has downloaded nothing for {:g} s; end it",
                     path.string(), std::chrono::duration<double>(patience_).count());
      last_change = change;
      next_look = Clock::now() + patience_;
    }
    on_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return file;
}

void RepositoryCache::link(const std::string& commit, const std::string& path, const ListedFile& file) const {
  const fs::path pointer = snapshot(commit) / path;
  make_folders(pointer.parent_path());
  std::error_code error;
  if (size_on_disk(pointer) == file.size) return;
  fs::remove(pointer, error);
  fs::create_symlink(blob(file).lexically_relative(pointer.parent_path()), pointer, error);
  // On a file system without links, the Python client too keeps the content in the snapshot.
  if (error == std::errc::operation_not_permitted || error == std::errc::operation_not_supported)
    fs::rename(blob(file), pointer, error);
  require<Error>(size_on_disk(pointer) == file.size, "{}: cannot create: {}", pointer.string(), error.message());
}

}  // namespace braid::hub
