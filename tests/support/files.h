#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace braid::test {

/// A new folder, removed with all its contents at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  /// Writes a file, and the folders above it. Returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& file);

/// A path in the source tree, or under $BRAID_SOURCE_DIR where the tests were built on another machine.
std::filesystem::path source_path(const std::filesystem::path& relative);

}  // namespace braid::test
