#include <cmath>
#include <functional>
#include <map>
#include <sstream>

#include <fmt/core.h>

#include <braid/core/text.h>
#include "parallel/layout.h"
#include "tools/report/markup.h"
#include "tools/report/sections.h"

namespace braid::report {
namespace {

using Metric = std::function<std::optional<double>(const StepMetrics&)>;

std::vector<Point> points_of(const RunRecord& run, const Metric& metric) {
  std::vector<Point> points;
  for (const StepMetrics& step : run.steps) {
    if (const std::optional<double> value = metric(step)) points.push_back({static_cast<double>(step.step), *value});
  }
  return points;
}

std::string last_of(const RunRecord& run, const Metric& metric) {
  const std::vector<Point> points = points_of(run, metric);
  return points.empty() ? std::string(unknown) : format_loss(points.back().value);
}

std::optional<double> median_of(const RunRecord& run, const Metric& metric) {
  std::vector<Point> points = points_of(run, metric);
  std::erase_if(points, [](const Point& point) { return !std::isfinite(point.value); });
  if (points.empty()) return std::nullopt;
  const auto middle = points.begin() + std::ssize(points) / 2;
  std::ranges::nth_element(points, middle, {}, &Point::value);
  return middle->value;
}

std::string describe_layout(const Config& config) {
  const ParallelConfig& parallel = config.parallel;
  return fmt::format("{}, ZeRO {}", describe_degrees(parallel, parallel.data.value_or(1)), parallel.zero);
}

std::string overview_line(const RunRecord& run, size_t index) {
  std::string steps = std::to_string(run.steps.empty() ? 0 : run.steps.back().step);
  if (run.config && run.config->train.steps > 0) steps += fmt::format(" / {}", run.config->train.steps);
  double seconds = 0;
  for (const StepMetrics& step : run.steps) seconds += std::isfinite(step.step_s) ? step.step_s : 0;
  const std::optional<double> speed = median_of(run, &StepMetrics::tokens_per_s);
  const std::optional<double> mfu = median_of(run, &StepMetrics::mfu);
  return fmt::format(
      "<tr><th title=\"{}\">{}{}<td class=\"text\">{}<td class=\"text\">{}<td>{}<td>{}<td>{}<td>{}<td>{}<td>{}\n",
      escape(run.folder.string()), swatch(run_colour(index)), escape(run.name), escape(run.status),
      run.config ? describe_layout(*run.config) : unknown, steps, last_of(run, &StepMetrics::loss),
      last_of(run, &StepMetrics::val_loss), speed ? format_count(*speed) : unknown,
      mfu ? fmt::format("{:.1f}%", 100 * *mfu) : unknown, format_seconds(seconds));
}

std::vector<double> skipped_steps(const RunRecord& run) {
  std::vector<double> steps;
  for (const StepMetrics& step : run.steps) {
    if (step.skipped) steps.push_back(static_cast<double>(step.step));
  }
  return steps;
}

std::vector<Curve> curves_of(const std::vector<RunRecord>& runs, const Metric& metric) {
  std::vector<Curve> curves;
  curves.reserve(runs.size());
  for (const RunRecord& run : runs) curves.push_back({run.name, run_colour(curves.size()), points_of(run, metric)});
  return curves;
}

std::string loss_card(const std::vector<RunRecord>& runs) {
  std::vector<Curve> curves = curves_of(runs, &StepMetrics::loss);
  std::vector<LegendEntry> legend;
  for (size_t i = 0; i < runs.size(); ++i) {
    curves[i].flags = skipped_steps(runs[i]);
    if (runs.size() == 1) continue;
    curves[i].pixels = 24;  // or the noise between batches would hide how the runs differ
    legend.push_back({curves[i].colour, runs[i].name});
  }
  if (std::ranges::any_of(curves, [](const Curve& curve) { return !curve.flags.empty(); }))
    legend.push_back({"skipped", "skipped step"});
  return card("Training loss", starts_above(curves) ? "by step; the first steps lie above the scale" : "by step",
              legend, line_chart(curves, Scale::settled, 1080, 230));
}

/// A long value, such as a mixture of many sources, scrolls within its cell.
std::string setting_cell(std::string_view value) {
  constexpr size_t longest_plain = 200;
  return value.size() <= longest_plain ? "<td>" + escape(value) : fmt::format("<td><div>{}</div>", escape(value));
}

}  // namespace

std::string differences_section(const std::vector<RunRecord>& runs) {
  const std::optional<Config>& first = runs.front().config;
  std::map<std::string_view, std::vector<std::string>> values;
  for (size_t i = 1; first && i < runs.size(); ++i) {
    const std::optional<Config>& config = runs[i].config;
    if (!config) continue;
    for (const auto& [key, ours, theirs] : differences(*first, *config)) {
      if (key != "output") values.try_emplace(key, runs.size(), ours).first->second[i] = theirs;
    }
  }
  if (values.empty()) return {};
  std::string table = "<figure><table class=\"settings\"><thead><tr><th>Differs";
  for (size_t i = 0; i < runs.size(); ++i)
    table += fmt::format("<th>{}{}", swatch(run_colour(i)), escape(runs[i].name));
  table += "<tbody>";
  for (const auto& [key, row] : values) {
    table += fmt::format("\n<tr><th>{}", key);
    for (size_t i = 0; i < runs.size(); ++i) table += setting_cell(runs[i].config ? row[i] : unknown);
  }
  return table + "</table></figure>\n";
}

std::string overview_section(const std::vector<RunRecord>& runs) {
  std::string html =
      "<figure><table><thead><tr><th>Run<th>Status<th>Layout<td>Steps<td>Last loss<td>Validation<td>Tokens/s"
      "<td>Utilisation<td>Time in steps<tbody>\n";
  for (size_t i = 0; i < runs.size(); ++i) html += overview_line(runs[i], i);
  html += "</table></figure>\n";
  for (const RunRecord& run : runs) {
    std::vector<std::string> notes = run.notes;
    if (const std::vector<double> skipped = skipped_steps(run); !skipped.empty()) {
      notes.push_back(fmt::format("skipped {} of its steps for a gradient that was not finite, first step {:.0f}",
                                  skipped.size(), skipped.front()));
    }
    for (const std::string& note : notes) {
      html += fmt::format("<p class=\"verdict bad\"><b>{}</b>: {}.</p>\n", escape(run.name), escape(note));
    }
  }
  return html;
}

std::string curves_section(const std::vector<RunRecord>& runs) {
  const auto small = [&](std::string_view title, std::string_view remark, const Metric& metric, Scale scale) {
    return card(title, remark, {}, line_chart(curves_of(runs, metric), scale, 328, 140));
  };
  return fmt::format("{}<div class=\"columns\">{}{}{}</div>\n", loss_card(runs),
                     small("Learning rate", "", &StepMetrics::lr, Scale::from_zero),
                     small("Gradient norm", "before clipping", &StepMetrics::grad_norm, Scale::settled),
                     small("Speed", "tokens/s", &StepMetrics::tokens_per_s, Scale::from_zero));
}

std::string settings_section(const std::vector<RunRecord>& runs) {
  std::string html;
  for (const RunRecord& run : runs) {
    if (!run.config) continue;
    html += fmt::format("<details><summary>All settings of {}</summary><pre>", escape(run.name));
    std::istringstream lines(to_yaml(*run.config));
    for (std::string line; std::getline(lines, line);) html += escape(line) + "\n";
    html += "</pre></details>\n";
  }
  return html.empty() ? html : "<h2>Settings</h2>\n" + html;
}

}  // namespace braid::report
