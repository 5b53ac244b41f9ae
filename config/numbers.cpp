#include "config/numbers.h"

#include <charconv>
#include <cmath>

#include <fmt/core.h>

namespace braid::settings {
namespace {

template <class Number>
std::optional<Number> parse(std::string_view text) {
  const auto is_digit = [&](size_t i) { return i < text.size() && text[i] >= '0' && text[i] <= '9'; };
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!(text[i] == '_' && i > 0 && is_digit(i - 1) && is_digit(i + 1))) plain += text[i];
  }
  Number number{};
  const char* end = plain.data() + plain.size();
  const auto [stop, error] = std::from_chars(plain.data(), end, number);
  return error == std::errc{} && stop == end ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<double> parse_real(std::string_view text) {
  const auto number = parse<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::optional<std::uint64_t> parse_whole(std::string_view text) {
  if (text.find_first_of("eE") == text.npos) {
    return parse<std::uint64_t>(text.ends_with(".0") ? text.substr(0, text.size() - 2) : text);
  }
  const auto number = parse_real(text);
  const bool exact = number && *number >= 0 && *number < 0x1p53 && *number == std::floor(*number);
  return exact ? std::optional(static_cast<std::uint64_t>(*number)) : std::nullopt;
}

std::string format_real(double value) {
  std::string text = fmt::format("{}", value);
  // Readers of YAML 1.1, such as PyYAML, take 1e-08 for text and 1.0e-08 for a number.
  const size_t exponent = text.find('e');
  if (exponent != text.npos && text.find('.') == text.npos) text.insert(exponent, ".0");
  return text;
}

}  // namespace braid::settings
