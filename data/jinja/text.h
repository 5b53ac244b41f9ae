#pragma once

// A template's strings. They behave as Python's do, and each byte also remembers which value of the input it came from.
// So the caller can tell a message's text from the template's own without ever searching for it.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid::jinja {

/// The caller's label for a part of the input. What the template itself writes has none.
using Origin = std::uint32_t;
inline constexpr Origin no_origin = 0;

/// The most that one string, list or dictionary may hold.
inline constexpr std::size_t most_value_bytes = 256 << 20;

class Text {
 public:
  /// An empty one marks the place of an empty string.
  struct Span {
    std::uint32_t begin;
    std::uint32_t end;
    Origin origin;
  };

  Text() = default;
  /// `bytes` is UTF-8.
  explicit Text(std::string bytes, Origin origin = no_origin);

  const std::string& bytes() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  /// In order, and only those with an origin.
  const std::vector<Span>& spans() const { return spans_; }

  void append(std::string_view bytes, Origin origin = no_origin);
  void append(const Text& text);
  /// `part` lies within bytes().
  Text slice(std::string_view part) const;
  /// Rewrites each run of bytes that has one origin, in order.
  Text transform(const std::function<std::string(std::string_view)>& change) const;

  /// Python's Markup, which the filter `safe` makes: `+` escapes the other side as HTML.
  bool is_markup = false;

 private:
  void add_span(Span span);

  std::string bytes_;
  std::vector<Span> spans_;
};

/// Python's `str` counts these, and not bytes.
std::vector<std::string_view> characters_of(std::string_view text);
/// As std::string_view's, but in linear time for any pattern.
std::size_t find(std::string_view text, std::string_view pattern, std::size_t from = 0);

enum class Sides : std::uint8_t { left, right, both };
/// Removes any of `characters`, or else white space.
std::string_view strip(std::string_view text, Sides sides = Sides::both,
                       std::optional<std::string_view> characters = std::nullopt);
inline bool is_blank(std::string_view text) { return strip(text, Sides::left).empty(); }

/// At each `separator`, or else at runs of white space. A negative number of `cuts` sets no limit.
std::vector<std::string_view> split(std::string_view text, std::optional<std::string_view> separator,
                                    std::int64_t cuts = -1);
std::vector<std::string_view> split_lines(std::string_view text);
Text replace(const Text& text, std::string_view pattern, const Text& replacement, std::int64_t count = -1);

enum class Case : std::uint8_t {
  lower,
  upper,
  sentence,     ///< `capitalize`
  title,        ///< Python's, for which a word starts after anything but a letter.
  jinja_title,  ///< The filter's, for which it starts after a space, a hyphen or a bracket.
};
Text change_case(const Text& text, Case wanted);
Text escape_html(const Text& text);

}  // namespace braid::jinja
