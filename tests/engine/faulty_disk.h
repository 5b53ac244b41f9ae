#pragma once

#include <functional>

namespace braid::test {

/// Called before each fsync(), rename() and unlinkat() of this program, with the file's path where there is one. If it
/// returns an error number, the call fails with that.
extern std::function<int(const char* path)> before_disk_call;

}  // namespace braid::test
