#include "data/tokenizer/unicode.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

#include <fmt/core.h>
#include <utf8proc.h>

namespace braid::tokenizer {
namespace {

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }
bool is_space(Character character) { return character.bytes > 0 && category_of(character.code) == Category::space; }
int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

void append_normal_form(std::string_view text, int options, std::string& result) {
  std::vector<int32_t> codes;
  while (!text.empty()) {
    const Character character = first_character(text);
    std::array<int32_t, 32> parts;  // the longest decomposition has 18
    const auto count = utf8proc_decompose_char(character.code, parts.data(), parts.size(),
                                               static_cast<utf8proc_option_t>(options), nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(character.bytes);
  }
  // utf8proc_decompose would order the marks too, but in quadratic time.
  for (auto run = codes.begin(); (run = std::find_if(run, codes.end(), combining_class)) != codes.end();) {
    const auto end = std::find_if_not(run, codes.end(), combining_class);
    std::stable_sort(run, end, [](int32_t a, int32_t b) { return combining_class(a) < combining_class(b); });
    run = end;
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), static_cast<utf8proc_option_t>(options)));
  for (const int32_t code : codes) append_character(code, result);
}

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

Character first_character(std::string_view text) {
  if (text.empty()) return {};
  if (is_ascii(text[0])) return {static_cast<char32_t>(text[0]), 1};
  int32_t code = 0;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return bytes > 0 ? Character{static_cast<char32_t>(code), static_cast<size_t>(bytes)} : Character{};
}

Character last_character(std::string_view text) {
  for (size_t bytes = 1; bytes <= std::min<size_t>(4, text.size()); ++bytes) {
    const Character character = first_character(text.substr(text.size() - bytes));
    if (character.bytes == bytes) return character;
  }
  return {};
}

void append_character(char32_t code, std::string& text) {
  std::array<uint8_t, 4> bytes;
  text.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(code, bytes.data()));
}

Category category_of(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return Category::space;
  const utf8proc_category_t category = utf8proc_category(code);
  if (category == UTF8PROC_CATEGORY_CN) return Category::unassigned;
  if (category <= UTF8PROC_CATEGORY_LO) return Category::letter;
  if (category <= UTF8PROC_CATEGORY_ME) return Category::mark;
  if (category <= UTF8PROC_CATEGORY_NO) return Category::number;
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP ? Category::space : Category::other;
}

bool is_word_character(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  const auto within = [&](char32_t first, char32_t last) { return code >= first && code <= last; };
  const bool enclosed_letter =
      within(0x24B6, 0x24E9) || within(0x1F130, 0x1F149) || within(0x1F150, 0x1F169) || within(0x1F170, 0x1F189);
  const bool joiner = within(0x200C, 0x200D);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         enclosed_letter || joiner;
}

std::string_view trim_start(std::string_view text) {
  while (is_space(first_character(text))) text.remove_prefix(first_character(text).bytes);
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (is_space(last_character(text))) text.remove_suffix(last_character(text).bytes);
  return text;
}

std::string replace_all(std::string_view text, std::string_view pattern, std::string_view replacement) {
  std::string result;
  for (size_t at = 0; (at = text.find(pattern)) != std::string_view::npos; text.remove_prefix(at + pattern.size())) {
    result.append(text.substr(0, at)).append(replacement);
  }
  return result.append(text);
}

std::string lowercase(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character character = first_character(text);
    append_character(utf8proc_tolower(character.code), result);
    if (character.code == U'İ') append_character(0x307, result);  // the one letter whose lower case is two characters
    text.remove_prefix(character.bytes);
  }
  return result;
}

std::string normal_form(std::string_view text, bool composed, bool compatible) {
  const int options =
      UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (compatible ? UTF8PROC_COMPAT : 0);
  // ASCII is in every form and joins nothing before it. So only the other runs change, with the character before each.
  std::string result;
  for (auto done = text.begin(); done != text.end();) {
    auto run = std::find_if_not(done, text.end(), is_ascii);
    const auto end = std::find_if(run, text.end(), is_ascii);
    if (run != done) --run;
    result.append(done, run);
    append_normal_form({run, end}, options, result);
    done = end;
  }
  return result;
}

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
