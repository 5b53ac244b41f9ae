#include "data/tokenizer/byte_level.h"

#include <algorithm>
#include <array>
#include <charconv>

#include <fmt/core.h>

#include "data/tokenizer/unicode.h"

namespace braid::tokenizer {
namespace {

// The visible characters of Latin-1 stand for themselves, and the other bytes count up from 256.
constexpr std::array<char32_t, 256> alphabet = [] {
  std::array<char32_t, 256> characters{};
  char32_t next = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = visible ? byte : next++;
  }
  return characters;
}();

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string token;
  for (const unsigned char byte : bytes) append_character(alphabet[byte], token);
  return token;
}

std::optional<std::string> spelled_bytes(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const Character character = first_character(token);
    const auto found = std::ranges::find(alphabet, character.code);
    if (found == alphabet.end()) return std::nullopt;
    bytes += static_cast<char>(found - alphabet.begin());
    token.remove_prefix(character.bytes);
  }
  return bytes;
}

std::string fallback_token(char byte) { return fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte)); }

std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace braid::tokenizer
