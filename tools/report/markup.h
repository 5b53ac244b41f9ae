#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace braid::report {

/// Any bytes as the text of an element or a quoted attribute. Control characters and broken UTF-8 become U+FFFD.
std::string escape(std::string_view text);

/// Such as "850 µs", "12.3 ms", "4.2 s" or "3.1 h".
std::string format_seconds(double seconds);

/// Round numbers between the two, about `count` of them.
std::vector<double> round_ticks(double low, double high, int count);

struct LegendEntry {
  std::string colour;  ///< A class of the style sheet.
  std::string label;
};

/// The class of the run with this index.
std::string run_colour(size_t index);
std::string swatch(std::string_view colour);

/// A titled box. `title` and the legend are text, and the other two markup.
std::string card(std::string_view title, std::string_view remark, std::span<const LegendEntry> legend,
                 std::string_view body);

}  // namespace braid::report
