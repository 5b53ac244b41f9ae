#pragma once

#include <cstdint>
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

struct Point {
  double step;
  double value;
};

struct Curve {
  std::string name;
  std::string colour;         ///< A class of the style sheet.
  std::vector<Point> line;    ///< In the order of their steps. Values that are not finite are left out.
  std::vector<Point> marks;   ///< Drawn as rings.
  std::vector<double> flags;  ///< Steps to point out on the axis.
};

enum class Scale : std::uint8_t {
  from_zero,
  fitted,  ///< To the values, and logarithmic if they span orders of magnitude.
};

/// An SVG picture of bounded size. Where a pixel has several steps, the line is their mean, within a band from the
/// least to the greatest.
std::string line_chart(const std::vector<Curve>& curves, Scale scale, int width, int height);

}  // namespace braid::report
