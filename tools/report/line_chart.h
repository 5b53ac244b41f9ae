#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace braid::report {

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
