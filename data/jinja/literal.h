#pragma once

// Values from text that is data, and is never evaluated. A DataError's message can follow "it is".

#include "data/jinja/value.h"

namespace braid::jinja {

/// Of the outermost object, only the keys that are `wanted` get their values. A few others stay with null, so that a
/// message can name them. A parsed value takes many times the memory of its text, and these cost none.
Value parse_json(std::string_view text, const std::function<bool(std::string_view key)>& wanted = {});

/// JSON, or else a list or a dictionary as Python or NumPy prints it. That is what pandas writes into a CSV file.
Value parse_cell(std::string_view text);

}  // namespace braid::jinja
