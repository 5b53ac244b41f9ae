#include "tools/report/markup.h"

#include <cmath>

#include <fmt/core.h>

#include "io/text_file.h"

namespace braid::report {

std::string escape(std::string_view text) {
  constexpr std::string_view special = "&<>\"'";
  constexpr size_t longest_character = 4;
  std::string markup;
  for (size_t length = 1; !text.empty(); text.remove_prefix(length)) {
    for (length = 1; length <= longest_character && !is_utf8(text.substr(0, length));) ++length;
    const auto first = static_cast<unsigned char>(text.front());
    if (length > longest_character || first < ' ' || first == 0x7f) {
      length = 1;
      markup += "\uFFFD";
    } else if (special.find(text.front()) != std::string_view::npos) {
      markup += first == '<' ? "&lt;" : first == '>' ? "&gt;" : first == '&' ? "&amp;" : fmt::format("&#{};", first);
    } else {
      markup += text.substr(0, length);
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

}  // namespace braid::report
