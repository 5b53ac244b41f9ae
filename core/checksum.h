#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace braid {

/// The 64-bit XXH3 hash, with seed 0, of bytes that come in pieces.
class Checksum {
 public:
  Checksum();

  void add(std::span<const std::byte> bytes);
  /// Sixteen hexadecimal digits.
  std::string text() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

std::string checksum_of(std::string_view content);

}  // namespace braid
