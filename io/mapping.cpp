#include "io/mapping.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include <sys/mman.h>
#include <unistd.h>

namespace braid {
namespace {

constexpr int64_t window_bytes = int64_t{2} << 20;  // the most that one fault maps: a huge page
constexpr size_t most_windows = 4;

std::byte* map_at(std::byte* address, int descriptor, int64_t bytes) {
  void* data = mmap(address, bytes, PROT_READ, MAP_SHARED | (address ? MAP_FIXED : 0), descriptor, 0);
  if (data == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  madvise(data, bytes, MADV_RANDOM);  // shuffled samples would each read megabytes ahead
  return static_cast<std::byte*>(data);
}

}  // namespace

Mapping::Mapping(int descriptor, int64_t bytes)
    : descriptor_(descriptor), size_(bytes), data_(map_at(nullptr, descriptor, bytes)) {}

Mapping::~Mapping() { munmap(data_, size_); }

bool Mapping::read(int64_t offset, std::span<std::byte> bytes) {
  const Range all{offset, offset + std::ssize(bytes)};
  if (all.begin < 0 || all.end > size_) return false;
  const std::lock_guard lock(mutex_);
  for (Range run{all.begin, all.begin}; run.end < all.end;) {
    run = {run.end, std::min(all.end, round_up(run.end + 1, window_bytes))};
    if (!read_in_window(run, bytes.data() + (run.begin - offset))) return false;
  }
  return true;
}

bool Mapping::read_in_window(Range run, std::byte* to) {
  if (const int64_t window = run.begin / window_bytes; std::ranges::count(windows_, window) == 0) {
    if (windows_.size() == most_windows) {
      map_at(data_, descriptor_, size_);  // unlike MADV_DONTNEED, this frees the page tables too
      windows_.clear();
    }
    windows_.push_back(window);
  }
  // Asking for the pages first gives an error where touching them would raise SIGBUS. Linux before 5.14 cannot.
  const int64_t page = run.begin - run.begin % getpagesize();
  madvise(data_ + page, run.end - page, MADV_WILLNEED);
  if (madvise(data_ + page, run.end - page, MADV_POPULATE_READ) != 0 && errno != EINVAL) return false;
  std::memcpy(to, data_ + run.begin, run.size());
  return true;
}

}  // namespace braid
