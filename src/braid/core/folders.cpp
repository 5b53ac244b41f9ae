#include "braid/core/folders.h"

#include <algorithm>

#include "braid/core/check.h"
#include "braid/core/file.h"

namespace braid {

namespace fs = std::filesystem;

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && name.find('/') == name.npos && name.find('\0') == name.npos;
}

std::vector<std::string> list_folder(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  require<DataError>(!error, "{}: cannot open the folder: {}", folder.string(), error.message());
  std::ranges::sort(names);
  return names;
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  require<Error>(is_folder(folder), "{}: cannot create the folder: {}", folder.string(), error.message());
}

void remove_tree(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  require<Error>(!error, "{}: cannot remove: {}", path.string(), error.message());
}

void move_to_new(const fs::path& from, const fs::path& to) {
  // NFS has no RENAME_NOREPLACE. Should a folder appear after this check, rename() fails unless it is empty.
  require<Error>(!is_present(to), "{}: exists already, and is never overwritten", to.string());
  std::error_code error;
  fs::rename(from, to, error);
  require<Error>(!error, "{}: cannot rename to {}: {}", from.string(), to.string(), error.message());
}

void write_new_file(const fs::path& path, std::string_view content) {
  File file = File::create(path);
  file.append(content);
  file.flush();
}

}  // namespace braid
