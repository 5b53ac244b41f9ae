#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace braid::test {

// If a hook returns an error number, the call fails with that.

/// Called before each fsync(), rename() and unlinkat() of this program, with the file's path where there is one.
extern std::function<int(const char* path)> before_disk_call;

/// Called before those, and before each other call that opens, looks up, lists, reads, writes, locks or removes a file.
extern std::function<int(std::string_view call, const std::string& path)> before_file_call;

}  // namespace braid::test
