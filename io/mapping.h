#pragma once

#include <cstddef>
#include <mutex>
#include <span>
#include <vector>

#include <braid/core/range.h>

namespace braid {

/// A whole file, mapped for reading. Only the last few places that were read stay in the resident set, so memory does
/// not grow with the file. The rest waits in the system's page cache, which all ranks of a machine share.
class Mapping {
 public:
  /// The descriptor must stay open. Throws std::system_error where the file system has no mappings.
  Mapping(int descriptor, int64_t bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  /// False if the bytes cannot be had, as after the file was cut short. Any thread may call it.
  bool read(int64_t offset, std::span<std::byte> bytes);

 private:
  bool read_in_window(Range run, std::byte* to);

  int descriptor_;
  int64_t size_;
  std::byte* data_;
  std::mutex mutex_;
  std::vector<int64_t> windows_;  // those that may have resident pages
};

}  // namespace braid
