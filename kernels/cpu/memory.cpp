#include "kernels/cpu/memory.h"

#include <cerrno>
#include <cstring>
#include <system_error>

#include <sys/mman.h>

#include <braid/core/text.h>
#include "core/check.h"

namespace braid::cpu {

Memory map_memory(int64_t bytes) {
  require(bytes >= 0, "cannot allocate {} bytes", bytes);
  const size_t length = std::max<int64_t>(bytes, 1);
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    const std::string reason = std::generic_category().message(errno);
    fail<DeviceError>("the system refused {} of memory ({}): free some, or give each rank less to hold",
                      format_bytes(bytes), reason);
  }
  madvise(pages, length, MADV_HUGEPAGE);  // only advice, so a refusal is no error
  return {static_cast<std::byte*>(pages), [length](std::byte* data) { munmap(data, length); }};
}

void poison(std::byte* data, int64_t bytes) { std::memset(data, 0xFF, bytes); }

}  // namespace braid::cpu
