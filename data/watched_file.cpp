#include "data/watched_file.h"

#include <cerrno>
#include <map>

#include <sys/stat.h>

#include "core/check.h"
#include "core/checksum.h"

namespace braid {
namespace {

std::string checksum_of_file(const WatchedFile& watched, const std::function<void(int64_t bytes)>& on_read) {
  constexpr int64_t block_bytes = 1 << 20;
  Checksum checksum;
  watched.read([&](const File& file) {
    std::vector<std::byte> block;
    for (int64_t offset = 0; offset < watched.size(); offset += block_bytes) {
      block.resize(std::min(block_bytes, watched.size() - offset));
      file.read(offset, block);
      checksum.add(block);
      on_read(std::ssize(block));
    }
  });
  return checksum.text();
}

}  // namespace

WatchedFile::Version WatchedFile::Version::of(const std::filesystem::path& path, std::error_code& error) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) error.assign(errno, std::generic_category());
  const auto nanoseconds = [](timespec time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
  };
  return {status.st_ino, status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

WatchedFile::WatchedFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  version_ = Version::of(path_, error);
  require<DataError>(!error, "{}: cannot open: {}", path_.string(), error.message());
}

void WatchedFile::map() { mapped_ = std::make_shared<const File>(File::map(path_)); }

// Looking afterwards covers a change during the read too, and a change is the better cause to give for a failure.
void WatchedFile::read(const std::function<void(const File&)>& use) const {
  try {
    mapped_ ? use(*mapped_) : use(File::open(path_));
  } catch (const DataError&) {
    require_unchanged();
    throw;
  }
  require_unchanged();
}

std::optional<std::string> WatchedFile::change() const {
  std::error_code error;
  const Version now = Version::of(path_, error);
  if (error == std::errc::no_such_file_or_directory) return path_.string() + " has vanished since it was opened";
  if (error) return fmt::format("{} can no longer be read: {}", path_.string(), error.message());
  if (now == version_) return std::nullopt;
  return fmt::format("{} has {} since it was opened", path_.string(),
                     now.inode == version_.inode ? "changed" : "been replaced");
}

void WatchedFile::require_unchanged() const {
  if (const std::optional<std::string> what = change()) throw DataChanged(*what);
}

std::vector<FileIdentity> identify_files(std::span<const WatchedFile> files, std::span<const FileIdentity> earlier,
                                         const OnDataProgress& progress) {
  std::map<std::filesystem::path, FileIdentity> known;
  for (const FileIdentity& identity : earlier) known[identity.path] = identity;
  std::vector<const WatchedFile*> unread;
  DataProgress hashing{"hashing"};
  for (const WatchedFile& file : files) {
    const auto [entry, is_new] = known.try_emplace(file.path());
    FileIdentity& identity = entry->second;
    if (!is_new && identity.size == file.size() && identity.modified_ns == file.modified_ns()) continue;
    identity = {.path = file.path(), .size = file.size(), .modified_ns = file.modified_ns()};
    unread.push_back(&file);
    hashing.total += file.size();
  }
  for (const WatchedFile* file : unread) {
    known[file->path()].checksum = checksum_of_file(*file, [&](int64_t bytes) {
      hashing.done += bytes;
      if (progress) progress(hashing);
    });
  }
  std::vector<FileIdentity> identities;
  for (const WatchedFile& file : files) identities.push_back(known[file.path()]);
  return identities;
}

}  // namespace braid
