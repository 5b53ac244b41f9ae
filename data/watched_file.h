#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <braid/core/error.h>
#include <braid/data/progress.h>
#include "io/file.h"

namespace braid {

/// A file of data is no longer the one that was opened.
class DataChanged : public DataError {
 public:
  using DataError::DataError;
};

/// A file as it was at one moment. Reading gives that content or fails, whatever has happened to the path since. It
/// holds no descriptor unless it is mapped, so a run may have any number of them.
class WatchedFile {
 public:
  /// Throws DataError if there is no such file.
  explicit WatchedFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return version_.size; }
  /// When it was last written, also if its time of modification was set back.
  int64_t modified_ns() const { return std::max(version_.content_ns, version_.status_ns); }

  /// Keeps it open and in memory's map, for this object and later copies of it.
  void map();
  /// Lends the open file to `use`. Throws DataChanged if what that has read may be other content.
  void read(const std::function<void(const File&)>& use) const;
  /// Says what has happened to the file, if anything, for the price of one stat().
  std::optional<std::string> change() const;

 private:
  struct Version {
    uint64_t inode = 0;
    int64_t size = 0;
    int64_t content_ns = 0;
    int64_t status_ns = 0;

    static Version of(const std::filesystem::path& path, std::error_code& error);
    bool operator==(const Version&) const = default;
  };

  void require_unchanged() const;

  std::filesystem::path path_;
  Version version_;
  std::shared_ptr<const File> mapped_;
};

/// What a checkpoint keeps of a file, to tell later whether it still has that content.
struct FileIdentity {
  std::filesystem::path path;
  int64_t size = 0;
  int64_t modified_ns = 0;
  std::string checksum;  ///< Of the whole content.

  bool operator==(const FileIdentity&) const = default;
};

/// One identity for each of `files`, in order. Only those are read whose path, size or time is not among `earlier`.
std::vector<FileIdentity> identify_files(std::span<const WatchedFile> files, std::span<const FileIdentity> earlier,
                                         const OnDataProgress& progress = {});

}  // namespace braid
