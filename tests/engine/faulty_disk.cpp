#include "engine/faulty_disk.h"

#include <cerrno>
#include <filesystem>
#include <string>

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace braid::test {

std::function<int(const char*)> before_disk_call;

namespace {

template <class... Arguments>
int call(const char* path, long number, Arguments... arguments) {
  const int error = before_disk_call ? before_disk_call(path) : 0;
  if (error == 0) return static_cast<int>(syscall(number, arguments...));
  errno = error;
  return -1;
}

}  // namespace
}  // namespace braid::test

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" {

int fsync(int file) {
  std::error_code ignored;
  const auto path = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(file), ignored);
  return braid::test::call(path.c_str(), SYS_fsync, file);
}

int rename(const char* from, const char* to) noexcept {
  return braid::test::call(from, SYS_renameat, AT_FDCWD, from, AT_FDCWD, to);
}

int unlinkat(int folder, const char* name, int flags) noexcept {
  return braid::test::call(name, SYS_unlinkat, folder, name, flags);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
