#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid::settings {

/// Those of `keys` that `unknown` may be a slip for. None if that would be far-fetched.
std::vector<std::string_view> nearest(std::string_view unknown, const std::vector<std::string_view>& keys);

/// What to tell somebody who wrote the dotted key `unknown`: the likeliest of `keys`, or else those in its section.
std::string advise_on_key(std::string_view unknown, const std::vector<std::string_view>& keys);

/// The same for a name, such as a command's: the nearest of `names`, or else all of them.
std::string advise_on_name(std::string_view unknown, const std::vector<std::string_view>& names);

/// Such as "a, b or c".
std::string join(const std::vector<std::string_view>& words, std::string_view conjunction);

/// The start of the user's text, short enough for a message of one line.
std::string excerpt(std::string_view text);

/// For a command that the user may paste: in quotes, if a shell needs them.
std::string shell_word(const std::string& text);

/// Changes only ASCII, in any locale.
std::string lower_case(std::string_view text);

}  // namespace braid::settings
