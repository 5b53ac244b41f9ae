#include "io/folders.h"

#include <algorithm>
#include <array>
#include <cerrno>

#include <unistd.h>

#include "core/check.h"
#include "io/file.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

bool is_out_of_reach(std::error_code error) {
  return std::ranges::count(std::array{ENOENT, ENOTDIR, ELOOP, ENAMETOOLONG, EACCES}, error.value()) > 0;
}

fs::file_type type_of(const fs::path& path, bool follow_link) {
  std::error_code error;
  const fs::file_status status = follow_link ? fs::status(path, error) : fs::symlink_status(path, error);
  if (!error) return status.type();
  if (!is_out_of_reach(error)) fail_reading(path, "look it up", error);
  return fs::file_type::not_found;
}

}  // namespace

bool is_present(const fs::path& path) { return type_of(path, /*follow_link=*/false) != fs::file_type::not_found; }
bool is_folder(const fs::path& path) { return type_of(path, /*follow_link=*/true) == fs::file_type::directory; }

bool may_change_folder(const fs::path& folder) {
  if (access(folder.c_str(), R_OK | W_OK) == 0) return true;
  const std::error_code error(errno, std::generic_category());
  if (!is_out_of_reach(error) && errno != EROFS && errno != EPERM) fail_reading(folder, "look it up", error);
  return false;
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
  if (error) fail_reading(folder, "open the folder", error);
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

void flush_parents(const fs::path& path) {
  std::error_code error;
  fs::path folder = fs::canonical(path, error);
  require<Error>(!error, "{}: cannot open: {}", path.string(), error.message());
  while (folder.has_relative_path()) {
    folder = folder.parent_path();
    if (may_change_folder(folder)) flush_folder(folder);
  }
}

void write_new_file(const fs::path& path, std::string_view content) {
  File file = File::create(path);
  file.append(content);
  file.flush();
}

}  // namespace braid
