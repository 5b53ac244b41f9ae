#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

#include "braid/data/progress.h"

namespace braid {

/// Is part of the name of all that a Cache writes, so that it is never taken for data.
inline constexpr std::string_view cache_mark = ".braid-cache";

/// A new folder that is removed at the end of the scope, unless it was renamed.
class DraftFolder {
 public:
  /// Among the temporary files, and for this user alone.
  DraftFolder();
  /// Also removes the drafts in `parent` that killed processes left.
  explicit DraftFolder(const std::filesystem::path& parent);
  DraftFolder(const DraftFolder&) = delete;
  DraftFolder& operator=(const DraftFolder&) = delete;
  ~DraftFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Folders of derived files, each named by a hash of all that it depends on. An entry appears whole or not at all, and
/// never changes. Any number of processes may share a cache.
class Cache {
 public:
  using Build = std::function<void(const std::filesystem::path& draft, const OnDataProgress& progress)>;

  /// Nothing is written before the first obtain(). Without a `folder`, entries last as long as this object, and files
  /// that were opened from them stay readable. `patience` is how long another process may build without progress.
  Cache(std::filesystem::path folder, std::chrono::duration<double> patience, OnDataProgress progress);

  /// The entry for `key`. One process builds it, while others wait, and take over if that one ends early.
  std::filesystem::path obtain(std::string_view task, const std::string& key, const Build& build);

 private:
  std::filesystem::path folder_;
  std::chrono::duration<double> patience_;
  OnDataProgress progress_;
  std::optional<DraftFolder> temporary_;
};

/// Throws the DataError for an entry whose files contradict each other.
[[noreturn]] void fail_damaged_entry(const std::filesystem::path& entry);

}  // namespace braid
