#pragma once

// Values as text, letter for letter as Python writes them. The text keeps the values' origins.

#include "data/jinja/value.h"

namespace braid::jinja {

/// Python's `str()`, except that an undefined value gives nothing.
void append_value(Text& text, const Value& value);
Text text_of(const Value& value);

/// The arguments of Python's `json.dumps`, with the defaults of Transformers' `tojson`.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::optional<std::pair<std::string, std::string>> separators;
  bool sort_keys = false;
};
Text to_json(const Value& value, const JsonStyle& style = {});

/// `pattern % values`, with %s, %d and %%.
Text format_percent(const Text& pattern, const List& values);
/// `pattern.format(...)`, with {}, {0} and {name}.
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace braid::jinja
