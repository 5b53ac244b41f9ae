#include "core/checksum.h"

#include <new>

#include <fmt/core.h>
#include <xxhash.h>

namespace braid {

Checksum::Checksum() : state_(XXH3_createState(), [](XXH3_state_t* state) { XXH3_freeState(state); }) {
  if (state_ == nullptr) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Checksum::add(std::span<const std::byte> bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }

std::string Checksum::text() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

std::string checksum_of(std::string_view content) {
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(content)));
  return checksum.text();
}

}  // namespace braid
