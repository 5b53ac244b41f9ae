#include "tests/emulated_gpu/runtime/memory.h"

#include <algorithm>
#include <vector>

#include <driver_types.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/emulated_gpu/runtime/refusal.h"

namespace braid::emulated {
namespace {

constexpr uint64_t pattern_bytes = 1 << 20;
constexpr uint64_t block_alignment = 256;
constexpr uint64_t largest_closed_bytes = 32 << 20;  // without keys, closing takes time for each page
constexpr int read_and_write = PROT_READ | PROT_WRITE;

uint64_t page_size() { return static_cast<uint64_t>(getpagesize()); }
uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace

Memory::Memory() : key_(pkey_alloc(0, PKEY_DISABLE_ACCESS)), pattern_(memfd_create("nan", MFD_CLOEXEC)) {
  const std::vector<unsigned char> ones(pattern_bytes, 0xff);  // NaN in every floating-point type
  demand(write(pattern_, ones.data(), pattern_bytes) == pattern_bytes, cudaErrorInitializationError,
         "the emulator cannot make a file in memory");
}

void* Memory::allocate(int owner, uint64_t bytes) {
  if (bytes == 0) return nullptr;
  demand(bytes <= capacity - used(owner), cudaErrorMemoryAllocation, "out of memory");
  const uint64_t page_bytes = round_up(bytes, page_size());
  void* reserved = mmap(nullptr, page_bytes + page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  demand(reserved != MAP_FAILED, cudaErrorMemoryAllocation, "out of memory");
  auto* pages = static_cast<std::byte*>(reserved);

  bool mapped = true;
  for (uint64_t offset = 0; offset < page_bytes && mapped; offset += pattern_bytes) {
    mapped =
        mmap(pages + offset, std::min(pattern_bytes, page_bytes - offset), owner == pinned ? read_and_write : PROT_NONE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, pattern_, 0) != MAP_FAILED;
  }
  if (mapped && owner != pinned && key_ >= 0) mapped = pkey_mprotect(pages, page_bytes, read_and_write, key_) == 0;
  if (!mapped) {
    munmap(pages, page_bytes + page_size());
    refuse(cudaErrorMemoryAllocation, "out of memory");
  }
  std::byte* data = pages + page_bytes - round_up(bytes, block_alignment);  // as near to the guard as it can be
  blocks_.emplace(reinterpret_cast<uintptr_t>(data), Block{owner, bytes, pages, page_bytes});
  return data;
}

void Memory::free(int owner, void* data) {
  const auto entry = blocks_.find(reinterpret_cast<uintptr_t>(data));
  demand(entry != blocks_.end() && (entry->second.owner == pinned) == (owner == pinned), cudaErrorInvalidValue,
         "{} does not start a block of {} memory", data, owner == pinned ? "pinned" : "device");
  munmap(entry->second.pages, entry->second.page_bytes + page_size());
  blocks_.erase(entry);
}

void Memory::charge(int device, uint64_t bytes) {
  demand(bytes <= capacity - used(device), cudaErrorMemoryAllocation, "out of memory");
  charged_[device] += bytes;
}

uint64_t Memory::used(int owner) const {
  uint64_t total = charged_.contains(owner) ? charged_.at(owner) : 0;
  for (const auto& [address, block] : blocks_) total += block.owner == owner ? block.bytes : 0;
  return total;
}

const Memory::Block* Memory::find(const void* data, uint64_t bytes) const {
  const auto address = reinterpret_cast<uintptr_t>(data);
  const auto next = blocks_.upper_bound(address);
  if (next == blocks_.begin()) return nullptr;
  const auto& [start, block] = *std::prev(next);
  return bytes <= block.bytes && address - start <= block.bytes - bytes ? &block : nullptr;
}

int Memory::owner_of(const void* data, uint64_t bytes, std::string_view what) const {
  if (const Block* block = find(data, bytes)) return block->owner;
  demand(!find(data, 0), cudaErrorInvalidValue, "{}, of {} bytes, runs past the end of its block", what, bytes);
  refuse(cudaErrorInvalidValue, "{} is neither device nor pinned memory", what);
}

void Memory::check_reachable(int device, const void* data, uint64_t bytes, std::string_view what) const {
  const int owner = owner_of(data, bytes, what);
  demand(owner == device || owner == pinned, cudaErrorInvalidValue, "{} is on GPU {}, not on GPU {}", what, owner,
         device);
}

bool Memory::on_device(const void* data) const {
  const Block* block = find(data, 1);
  return block && block->owner != pinned;
}

void Memory::set_open(bool open) const {
  if (key_ >= 0) {
    pkey_set(key_, open ? 0 : PKEY_DISABLE_ACCESS);
    return;
  }
  for (const auto& [address, block] : blocks_) {
    if (block.owner == pinned || (!open && block.bytes > largest_closed_bytes)) continue;
    mprotect(block.pages, block.page_bytes, open ? read_and_write : PROT_NONE);
  }
}

}  // namespace braid::emulated
