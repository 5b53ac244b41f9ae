#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Decimal numbers, the same in any locale. All of the text must be the number. A leading + and an underscore between
// two digits are allowed.
namespace braid::settings {

/// Empty for NaN, infinity and whatever a double cannot hold.
std::optional<double> parse_real(std::string_view text);

/// Also takes 1e3 and 1000.0, but not 1.000, which is a thousand to some. Empty if negative or past 64 bits.
std::optional<std::uint64_t> parse_whole(std::string_view text);

/// The shortest text that parses back exactly.
std::string format_real(double value);

}  // namespace braid::settings
