#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace braid::report {

/// Stands in a table for what is not known.
inline constexpr std::string_view unknown = "–";

/// Any bytes as the text of an element or a quoted attribute. Control characters and broken UTF-8 become U+FFFD.
std::string escape(std::string_view text);

/// Such as "850 µs", "12.3 ms", "4.2 s" or "3.1 h".
std::string format_seconds(double seconds);

/// With four decimals, or "not finite".
std::string format_loss(double loss);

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
  bool rings = false;         ///< Whether its points are drawn too.
  std::vector<double> flags;  ///< Steps to point out on the axis.
  double pixels = 1;          ///< The width over which steps are averaged.
};

enum class Scale : std::uint8_t {
  from_zero,
  /// Fitted to the values, and logarithmic if they span orders of magnitude. The first tenth of a curve may leave the
  /// picture at the top, so that it does not flatten the rest.
  settled,
};

/// Whether Scale::settled leaves some of the curves above the picture.
bool starts_above(const std::vector<Curve>& curves);

/// An SVG picture of bounded size. Where its `pixels` have several steps, the line is their mean, within a band from
/// the least to the greatest.
std::string line_chart(const std::vector<Curve>& curves, Scale scale, int width, int height);

}  // namespace braid::report
