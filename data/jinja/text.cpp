#include "data/jinja/text.h"

#include <algorithm>
#include <cstring>
#include <set>

#include <utf8proc.h>

#include <braid/core/text.h>
#include "core/check.h"
#include "data/tokenizer/unicode.h"

namespace braid::jinja {
namespace {

using std::string_view;
using tokenizer::Character;

// Python also takes the four separator controls for white space.
bool is_python_space(char32_t code) {
  return (code >= 0x1C && code <= 0x1F) || tokenizer::category_of(code) == tokenizer::Category::space;
}

// A list takes this much for each of its strings, so a text may be cut only so often.
void add_part(std::vector<string_view>& parts, string_view part) {
  constexpr size_t most_parts = most_value_bytes / 128;
  require<DataError>(parts.size() < most_parts, "a string is cut into more than {} parts", most_parts);
  parts.push_back(part);
}

std::vector<string_view> split_words(string_view text, int64_t cuts) {
  std::vector<string_view> words;
  while (!(text = strip(text, Sides::left)).empty()) {
    size_t end = std::ssize(words) == cuts ? text.size() : 0;
    for (Character next; (next = tokenizer::first_character(text.substr(end))).bytes > 0; end += next.bytes) {
      if (is_python_space(next.code)) break;
    }
    add_part(words, text.substr(0, end));
    text.remove_prefix(end);
  }
  return words;
}

bool is_upper_after(char32_t previous, Case wanted) {
  if (wanted == Case::lower || wanted == Case::upper) return wanted == Case::upper;
  if (previous == 0 || wanted == Case::sentence) return previous == 0;
  if (wanted == Case::jinja_title) return is_python_space(previous) || std::u32string_view(U"-({[<").find(previous) < 5;
  const auto code = static_cast<int32_t>(previous);
  return utf8proc_toupper(code) == utf8proc_tolower(code);
}

}  // namespace

Text::Text(std::string bytes, Origin origin) : bytes_(std::move(bytes)) {
  add_span({0, static_cast<uint32_t>(size()), origin});
}

void Text::add_span(Span span) {
  if (span.origin == no_origin) return;
  if (!spans_.empty() && spans_.back().origin == span.origin && spans_.back().end == span.begin) {
    spans_.back().end = span.end;
  } else {
    spans_.push_back(span);
  }
}

void Text::append(string_view bytes, Origin origin) {
  if (size() + bytes.size() + spans_.size() * sizeof(Span) > most_value_bytes)
    fail<DataError>("a string grows beyond {}", format_bytes(most_value_bytes));
  const auto begin = static_cast<uint32_t>(size());
  bytes_ += bytes;
  add_span({begin, static_cast<uint32_t>(size()), origin});
}

void Text::append(const Text& text) {
  const auto shift = static_cast<uint32_t>(size());
  append(text.bytes_);
  for (const Span& span : text.spans_) add_span({span.begin + shift, span.end + shift, span.origin});
}

Text Text::slice(string_view part) const {
  const auto begin = static_cast<uint32_t>(part.data() - bytes_.data());
  const auto end = static_cast<uint32_t>(begin + part.size());
  Text result{std::string(part)};
  for (auto span = std::ranges::lower_bound(spans_, begin, {}, &Span::end); span != spans_.end() && span->begin <= end;
       ++span) {
    const Span kept{std::max(span->begin, begin) - begin, std::min(span->end, end) - begin, span->origin};
    if (kept.begin < kept.end || span->begin == span->end || part.empty()) result.add_span(kept);
    if (part.empty()) break;
  }
  return result;
}

Text Text::transform(const std::function<std::string(string_view)>& change) const {
  Text result;
  size_t done = 0;
  const auto add_up_to = [&](size_t end, Origin origin) {
    result.append(change(string_view(bytes_).substr(done, end - done)), origin);
    done = end;
  };
  for (const Span& span : spans_) {
    add_up_to(span.begin, no_origin);
    add_up_to(span.end, span.origin);
  }
  add_up_to(size(), no_origin);
  return result;
}

std::vector<string_view> characters_of(string_view text) {
  std::vector<string_view> characters;
  for (; !text.empty(); text.remove_prefix(characters.back().size()))
    add_part(characters, text.substr(0, std::max<size_t>(tokenizer::first_character(text).bytes, 1)));
  return characters;
}

size_t find(string_view text, string_view pattern, size_t from) {
  if (pattern.empty()) return from;
  if (from >= text.size()) return text.npos;
  const void* found = memmem(text.data() + from, text.size() - from, pattern.data(), pattern.size());
  return found == nullptr ? text.npos : static_cast<const char*>(found) - text.data();
}

string_view strip(string_view text, Sides sides, std::optional<string_view> characters) {
  std::set<char32_t> listed;
  for (const string_view character : characters_of(characters.value_or("")))
    listed.insert(tokenizer::first_character(character).code);
  const auto stripped_bytes = [&](Character character) {
    return (characters ? listed.contains(character.code) : is_python_space(character.code)) ? character.bytes : 0;
  };
  if (sides != Sides::right) {
    while (const size_t bytes = stripped_bytes(tokenizer::first_character(text))) text.remove_prefix(bytes);
  }
  if (sides != Sides::left) {
    while (const size_t bytes = stripped_bytes(tokenizer::last_character(text))) text.remove_suffix(bytes);
  }
  return text;
}

std::vector<string_view> split(string_view text, std::optional<string_view> separator, int64_t cuts) {
  if (!separator) return split_words(text, cuts);
  require<DataError>(!separator->empty(), "the separator is empty");
  std::vector<string_view> parts;
  for (size_t at = 0; std::ssize(parts) != cuts && (at = find(text, *separator)) != text.npos;) {
    add_part(parts, text.substr(0, at));
    text.remove_prefix(at + separator->size());
  }
  parts.push_back(text);
  return parts;
}

std::vector<string_view> split_lines(string_view text) {
  constexpr std::u32string_view breaks = U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029";
  std::vector<string_view> lines;
  for (size_t end = 0; !text.empty();) {
    const Character next = tokenizer::first_character(text.substr(end));
    if (next.bytes > 0 && breaks.find(next.code) == breaks.npos) {
      end += next.bytes;
      continue;
    }
    add_part(lines, text.substr(0, end));
    text.remove_prefix(end + (text.substr(end).starts_with("\r\n") ? 2 : next.bytes));
    end = 0;
  }
  return lines;
}

// What stands in for a part of a message is that message's too.
Text replace(const Text& text, string_view pattern, const Text& replacement, int64_t count) {
  require<DataError>(!pattern.empty(), "replacing an empty string is not supported");
  const std::vector<string_view> parts = split(text.bytes(), pattern, count);
  Text result = text.slice(parts.front());
  for (size_t i = 1; i < parts.size(); ++i) {
    const Text replaced = text.slice({parts[i].data() - pattern.size(), pattern.size()});
    if (replaced.spans().empty() || !replacement.spans().empty()) {
      result.append(replacement);
    } else {
      result.append(replacement.bytes(), replaced.spans().front().origin);
    }
    result.append(text.slice(parts[i]));
  }
  return result;
}

Text change_case(const Text& text, Case wanted) {
  char32_t previous = 0;
  return text.transform([&](string_view run) {
    std::string changed;
    for (Character next; (next = tokenizer::first_character(run)).bytes > 0; run.remove_prefix(next.bytes)) {
      const auto code = static_cast<int32_t>(next.code);
      if (!is_upper_after(std::exchange(previous, next.code), wanted)) {
        changed += tokenizer::lowercase(run.substr(0, next.bytes));
      } else if (code == U'ß') {
        changed += wanted == Case::upper ? "SS" : "Ss";
      } else {
        tokenizer::append_character(utf8proc_toupper(code), changed);
      }
    }
    return changed;
  });
}

Text escape_html(const Text& text) {
  if (text.is_markup) return text;
  Text escaped = text;
  for (const auto& [mark, entity] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&#34;"}, {"'", "&#39;"}})
    escaped = replace(escaped, mark, Text(entity));
  escaped.is_markup = true;
  return escaped;
}

}  // namespace braid::jinja
