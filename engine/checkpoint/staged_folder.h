#pragma once

#include <filesystem>
#include <optional>

#include "io/file.h"

namespace braid {

/// Collects an export's files out of sight, and then makes them the content of `out`. Without publish() it leaves
/// nothing, and it clears what a killed export to the same folder has left.
class StagedFolder {
 public:
  /// Throws a ConfigError unless `out` is new or empty, and no other export is writing it.
  explicit StagedFolder(const std::filesystem::path& out);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  /// Where the files go. One of them must be config.json.
  std::filesystem::path path() const;
  void publish();

 private:
  void clear_leftovers(const std::filesystem::path& folder) const;
  void discard(const std::filesystem::path& stage) const;

  std::filesystem::path out_;
  bool fills_;  // an existing folder may be a mount point or somebody's working folder, so it is not replaced
  std::filesystem::path stage_;
  std::optional<File> lock_;
};

}  // namespace braid
