#include "tools/report/markup.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include <fmt/core.h>

#include <braid/core/text.h>
#include "io/text_file.h"

namespace braid::report {

std::string escape(std::string_view text) {
  std::string markup;
  for (const char byte : without_broken_utf8(text)) {
    if (static_cast<unsigned char>(byte) < ' ' || byte == 0x7f) {
      markup += "\uFFFD";
    } else if (std::string_view("&<>\"'").find(byte) != std::string_view::npos) {
      markup += byte == '<' ? "&lt;" : byte == '>' ? "&gt;" : byte == '&' ? "&amp;" : fmt::format("&#{:d};", byte);
    } else {
      markup += byte;
    }
  }
  return markup;
}

std::string format_seconds(double seconds) {
  if (seconds == 0) return "0";
  if (seconds < 0.9995e-3) return fmt::format("{:.3g} µs", seconds * 1e6);
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", seconds * 1e3);
  if (seconds < 600) return fmt::format("{:.3g} s", seconds);
  if (seconds < 7200) return fmt::format("{:.3g} min", seconds / 60);
  return seconds < 360'000 ? fmt::format("{:.3g} h", seconds / 3600) : fmt::format("{:.3g} days", seconds / 86'400);
}

std::string format_loss(double loss) {
  if (!std::isfinite(loss)) return "not finite";
  return std::abs(loss) < 1e4 ? fmt::format("{:.4f}", loss) : fmt::format("{:.3g}", loss);
}

std::vector<double> round_ticks(double low, double high, int count) {
  const double rough = (high - low) / count;
  if (!std::isnormal(rough) || rough < 0) return {low};
  const double decade = std::pow(10, std::floor(std::log10(rough)));
  const double step = decade * (rough > 7 * decade ? 10 : rough > 3 * decade ? 5 : rough > 1.4 * decade ? 2 : 1);
  std::vector<double> ticks;
  for (int i = 0; i <= 2 * count; ++i) {
    const double tick = (std::ceil(low / step) + i) * step;
    if (tick <= high + step * 1e-9) ticks.push_back(tick);
  }
  return ticks;
}

std::string run_colour(size_t index) { return fmt::format("run{}", index % 8); }

std::string swatch(std::string_view colour) { return fmt::format(R"(<i class="{}"></i>)", colour); }

std::string card(std::string_view title, std::string_view remark, std::span<const LegendEntry> legend,
                 std::string_view body) {
  std::string entries;
  for (const auto& [colour, label] : legend) entries += fmt::format("<span>{}{}</span>", swatch(colour), escape(label));
  return fmt::format(
      "<figure><figcaption><b>{}</b><em>{}</em><div class=\"legend\">{}</div></figcaption>\n{}</figure>\n",
      escape(title), remark, entries, body);
}

namespace {

bool is_drawable(const Point& point) { return std::abs(point.value) < 1e100; }  // NaN is not

struct Extent {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;

  void add(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

/// Of each curve's values, but for this share of its steps at its start.
Extent extent_after(const std::vector<Curve>& curves, double share) {
  Extent values;
  for (const Curve& curve : curves) {
    for (const Point& point : curve.line) {
      if (point.step >= std::lerp(curve.line.front().step, curve.line.back().step, share) && is_drawable(point))
        values.add(point.value);
    }
  }
  return values;
}

// The first steps stay in view as long as they take no more than a quarter of the height.
Extent settled_extent(const std::vector<Curve>& curves) {
  const Extent all = extent_after(curves, 0);
  const Extent later = extent_after(curves, 0.1);
  const bool towers = later.high > all.low && all.high - later.high > (later.high - all.low) / 3;
  return towers ? Extent{all.low, later.high} : all;
}

/// Maps values to pixels.
struct Axis {
  Extent values;
  double from;
  double to;
  bool logarithmic = false;

  double operator()(double value) const {
    const auto along = [&](double of) { return logarithmic ? std::log10(of) : of; };
    constexpr double farthest = 100;  // times the axis, for a value that lies outside the picture
    return std::lerp(from, to,
                     std::min((along(value) - along(values.low)) / (along(values.high) - along(values.low)), farthest));
  }

  std::vector<double> ticks() const {
    if (!logarithmic) return round_ticks(values.low, values.high, 4);
    std::vector<double> powers = round_ticks(std::log10(values.low), std::log10(values.high), 4);
    std::erase_if(powers, [](double power) { return std::abs(power - std::round(power)) > 1e-9; });
    for (double& power : powers) power = std::pow(10, power);
    return powers;
  }
};

Axis value_axis(Extent values, Scale scale, double bottom, double top) {
  if (scale == Scale::settled && values.low > 0 && values.high > 100 * values.low) return {values, bottom, top, true};
  if (scale == Scale::from_zero) values.add(0);
  const double margin = std::max({(values.high - values.low) / 20, std::abs(values.high) / 5000, 1e-12});
  const double low = values.low >= 0 ? std::max(0.0, values.low - margin) : values.low - margin;
  return {{low, values.high + margin}, bottom, top};
}

std::string tick_label(double value) {
  return value >= 1e4 && value < 1e15 ? format_count(value) : fmt::format("{:.6g}", value);
}

std::string draw_axes(const Axis& x, const Axis& y) {
  std::string svg;
  for (const double value : y.ticks()) {
    svg += fmt::format(R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" class="end">{4}</text>)",
                       x.from, y(value), x.to, x.from - 6, tick_label(value));
  }
  for (const double step : round_ticks(x.values.low, x.values.high, static_cast<int>(x.to - x.from) / 70)) {
    if (std::abs(step - std::round(step)) > 1e-6) continue;
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" class="middle">{}</text>)", x(step), y.from + 13, tick_label(step));
  }
  return svg + fmt::format(R"(<path class="axis" d="M{} {}H{}"/>)", x.from, y.from, x.to);
}

struct PixelColumn {
  double steps = 0;  // the sums
  double values = 0;
  double count = 0;
  Extent extent;
};

std::vector<PixelColumn> by_pixel(const std::vector<Point>& points, const Axis& x, double pixels) {
  std::vector<PixelColumn> columns;
  double place = -1;
  for (const Point& point : points) {
    if (!is_drawable(point)) continue;
    if (std::exchange(place, std::floor(x(point.step) / pixels)) != place) columns.emplace_back();
    PixelColumn& column = columns.back();
    column.steps += point.step;
    column.values += point.value;
    column.count += 1;
    column.extent.add(point.value);
  }
  return columns;
}

std::string draw_curve(const Curve& curve, const Axis& x, const Axis& y) {
  std::string line;
  std::string upper;
  std::string lower;
  const std::vector<PixelColumn> columns = by_pixel(curve.line, x, curve.pixels);
  for (const PixelColumn& column : columns) {
    const auto at = [&](double value) {
      return fmt::format("{:.1f},{:.1f} ", x(column.steps / column.count), y(value));
    };
    line += at(column.values / column.count);
    upper += at(column.extent.high);
    lower.insert(0, at(column.extent.low));
  }
  if (columns.size() == 1) line += line;  // the round caps then make a dot
  std::string svg = fmt::format(R"(<g class="{}"><title>{}</title>)", curve.colour, escape(curve.name));
  if (upper != line)
    svg += fmt::format(R"(<polygon class="{}" points="{}{}"/>)", curve.pixels > 1 ? "band wide" : "band", upper, lower);
  svg += fmt::format(R"(<polyline class="{}" points="{}"/>)", columns.size() == 1 ? "line lone" : "line", line);
  for (const PixelColumn& mark : curve.rings ? by_pixel(curve.line, x, 8) : std::vector<PixelColumn>{}) {
    const double step = mark.steps / mark.count;
    const double value = mark.values / mark.count;
    svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.2"><title>{}, step {:.0f}: {:.5g}</title></circle>)",
                       x(step), y(value), escape(curve.name), step, value);
  }
  std::map<long, double> flags;
  for (const double step : curve.flags) flags.try_emplace(std::lround(x(step) / 2) * 2, step);
  for (const auto& [pixel, step] : flags) {
    svg += fmt::format(R"(<path class="skipped" d="M{} {}l4 7h-8z"><title>{}, step {:.0f}</title></path>)", pixel,
                       y.from - 7, escape(curve.name), step);
  }
  return svg + "</g>\n";
}

}  // namespace

bool starts_above(const std::vector<Curve>& curves) {
  return settled_extent(curves).high < extent_after(curves, 0).high;
}

std::string line_chart(const std::vector<Curve>& curves, Scale scale, int width, int height) {
  Extent steps;
  for (const Curve& curve : curves) {
    for (const Point& point : curve.line) steps.add(point.step);
  }
  const Extent values = scale == Scale::settled ? settled_extent(curves) : extent_after(curves, 0);
  if (values.low > values.high) return R"(<p class="none">No step has a finite value yet.</p>)";

  const Axis x{{steps.low - std::max(1.0, steps.low * 1e-9), steps.high}, 50, width - 14.0};
  const Axis y = value_axis(values, scale, height - 22, 8);
  std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img">{})", width, height, draw_axes(x, y));
  for (const Curve& curve : curves) svg += draw_curve(curve, x, y);
  return svg + "</svg>";
}

}  // namespace braid::report
