#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace braid::tokenizer {

/// Bytes as a byte-level vocabulary spells them, with one printable character each, such as Ġ for the space.
std::string spell_bytes(std::string_view bytes);
/// The inverse, unless the token has a character that stands for no byte.
std::optional<std::string> spelled_bytes(std::string_view token);

/// Such as "<0x0A>", the token that a vocabulary with byte fallback has for a byte.
std::string fallback_token(char byte);
std::optional<char> fallback_byte(std::string_view token);

}  // namespace braid::tokenizer
