#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace braid::tokenizer {

struct Character {
  char32_t code = 0;
  size_t bytes = 0;  // 0 where the text is empty or not UTF-8
};

Character first_character(std::string_view text);
Character last_character(std::string_view text);
void append_character(char32_t code, std::string& text);

enum class Category { letter, mark, number, space, other, unassigned };

Category category_of(char32_t code);
/// Whether `\w` matches it.
bool is_word_character(char32_t code);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);
std::string replace_all(std::string_view text, std::string_view pattern, std::string_view replacement);
std::string lowercase(std::string_view text);
/// NFD, NFC (`composed`), NFKD (`compatible`) or NFKC (both).
std::string normal_form(std::string_view text, bool composed, bool compatible);

/// Bytes as a byte-level vocabulary spells them, with one printable character each, such as Ġ for the space.
std::string spell_bytes(std::string_view bytes);
/// The inverse, unless the token has a character that stands for no byte.
std::optional<std::string> spelled_bytes(std::string_view token);

/// Such as "<0x0A>", the token that a vocabulary with byte fallback has for a byte.
std::string fallback_token(char byte);
std::optional<char> fallback_byte(std::string_view token);

}  // namespace braid::tokenizer
