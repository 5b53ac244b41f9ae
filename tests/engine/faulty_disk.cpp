#undef _FORTIFY_SOURCE  // which defines some of these functions inline

#include "tests/engine/faulty_disk.h"

#include <cerrno>
#include <cstdarg>
#include <filesystem>

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace braid::test {

std::function<int(const char*)> before_disk_call;
std::function<int(std::string_view, const std::string&)> before_file_call;

namespace {

std::string path_of(const char* path) { return path; }

std::string path_of(int descriptor) {
  std::string path(4096, '\0');
  const ssize_t length = readlink(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), path.data(), path.size());
  return path.substr(0, std::max<ssize_t>(length, 0));
}

struct At {
  int folder;
  const char* name;
};
std::string path_of(At at) { return std::filesystem::path(path_of(at.folder)) / at.name; }

bool fails(std::string_view name, const auto& subject) {
  const bool on_disk = before_disk_call && (name == "fsync" || name == "rename" || name == "unlinkat");
  int error = on_disk ? before_disk_call(path_of(subject).c_str()) : 0;
  if (error == 0 && before_file_call) error = before_file_call(name, path_of(subject));
  if (error != 0) errno = error;
  return error != 0;
}

template <class Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace
}  // namespace braid::test

using braid::test::At;
using braid::test::fails;
using braid::test::original;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
#define PASS_ON(function, subject, ...) \
  fails(#function, subject) ? -1 : original<decltype(function)>(#function)(__VA_ARGS__)

extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = (flags & (O_CREAT | O_TMPFILE)) != 0 ? va_arg(rest, int) : 0;
  va_end(rest);
  return PASS_ON(open, path, path, flags, mode);
}

dirent* readdir(DIR* folder) {
  return fails("readdir", dirfd(folder)) ? nullptr : original<decltype(readdir)>("readdir")(folder);
}

int stat(const char* path, struct stat* status) noexcept { return PASS_ON(stat, path, path, status); }
int lstat(const char* path, struct stat* status) noexcept { return PASS_ON(lstat, path, path, status); }
int fstat(int file, struct stat* status) noexcept { return PASS_ON(fstat, file, file, status); }
int access(const char* path, int mode) noexcept { return PASS_ON(access, path, path, mode); }
int mkdir(const char* path, mode_t mode) noexcept { return PASS_ON(mkdir, path, path, mode); }
ssize_t pread(int file, void* bytes, size_t count, off_t at) { return PASS_ON(pread, file, file, bytes, count, at); }
ssize_t pwrite(int file, const void* bytes, size_t count, off_t at) {
  return PASS_ON(pwrite, file, file, bytes, count, at);
}
ssize_t write(int file, const void* bytes, size_t count) { return PASS_ON(write, file, file, bytes, count); }
int ftruncate(int file, off_t size) noexcept { return PASS_ON(ftruncate, file, file, size); }
int flock(int file, int operation) noexcept { return PASS_ON(flock, file, file, operation); }
int fsync(int file) { return fails("fsync", file) ? -1 : 0; }  // no test cuts the power, and waiting takes long
int rename(const char* from, const char* to) noexcept { return PASS_ON(rename, from, from, to); }
int remove(const char* path) noexcept { return PASS_ON(remove, path, path); }
int unlinkat(int folder, const char* name, int flags) noexcept {
  return PASS_ON(unlinkat, (At{folder, name}), folder, name, flags);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
