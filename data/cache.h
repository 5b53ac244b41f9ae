#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

#include <braid/data/progress.h>
#include "data/watched_file.h"

namespace braid {

/// Is part of the name of all that a Cache writes, so that it is never taken for data.
inline constexpr std::string_view cache_mark = ".braid-cache";

/// A new folder that is removed at the end of the scope, unless it was renamed.
class DraftFolder {
 public:
  /// Among the temporary files, and for this user alone.
  DraftFolder();
  explicit DraftFolder(const std::filesystem::path& parent);
  DraftFolder(const DraftFolder&) = delete;
  DraftFolder& operator=(const DraftFolder&) = delete;
  ~DraftFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Removes the drafts in `parent` that killed processes left.
void remove_abandoned_drafts(const std::filesystem::path& parent);

/// Folders of derived files, each named by a hash of all that it depends on. An entry appears whole or not at all, and
/// never changes. Any number of processes may share a cache.
class Cache {
 public:
  using Build = std::function<void(const std::filesystem::path& draft, const OnDataProgress& progress)>;

  /// Nothing is written before the first obtain(). Without a `folder`, entries last as long as this object. `patience`
  /// is how long another process may build without progress.
  Cache(std::filesystem::path folder, std::chrono::duration<double> patience, OnDataProgress progress);

  /// The entry for `key`. One process builds it, while others wait, and take over if that one ends early. Throws
  /// DataError if its files no longer have the content that was built.
  std::filesystem::path obtain(std::string_view task, const std::string& key, const Build& build);

  /// Opens a file of an entry. The first few hundred are mapped, and the rest take no descriptor between reads.
  WatchedFile open(const std::filesystem::path& file);

 private:
  std::filesystem::path build_once(std::string_view task, const std::string& key, const Build& build);

  std::filesystem::path folder_;
  std::chrono::duration<double> patience_;
  OnDataProgress progress_;
  std::optional<DraftFolder> temporary_;
  bool swept_ = false;  // of abandoned drafts
  size_t opened_files_ = 0;
};

/// Throws the DataError for an entry whose files are not as they were built.
[[noreturn]] void fail_damaged_entry(const std::filesystem::path& entry);

}  // namespace braid
