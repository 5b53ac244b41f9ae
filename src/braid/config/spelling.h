#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid::settings {

/// What to tell somebody who wrote the dotted key `unknown`: the likeliest of `keys`, or else those in its section.
std::string advise_on_key(std::string_view unknown, const std::vector<std::string_view>& keys);

/// Such as "a, b or c".
std::string join(const std::vector<std::string_view>& words, std::string_view conjunction);

/// The start of the user's text, short enough for a message of one line.
std::string excerpt(std::string_view text);

/// Changes only ASCII, in any locale.
std::string lower_case(std::string_view text);

}  // namespace braid::settings
