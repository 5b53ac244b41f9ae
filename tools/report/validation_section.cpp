#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include <fmt/core.h>

#include "tools/report/markup.h"
#include "tools/report/sections.h"

namespace braid::report {
namespace {

constexpr size_t most_source_charts = 12;

/// Takes one loss from an evaluation's total and its sources, if that has it.
using LossOf = std::function<std::optional<double>(std::optional<double> total, const LossBySource& by_source)>;

/// The baseline stands at the step before the run's first.
std::vector<Curve> validation_curves(const std::vector<RunRecord>& runs, const LossOf& loss_of) {
  std::vector<Curve> curves;
  for (const RunRecord& run : runs) {
    Curve& curve = curves.emplace_back(Curve{.name = run.name, .colour = run_colour(curves.size()), .rings = true});
    for (const StepMetrics& metrics : run.steps) {
      const auto step = static_cast<double>(metrics.step);
      if (const auto loss = loss_of(metrics.baseline_val_loss, metrics.baseline_val_loss_by_source))
        curve.line.push_back({step - 1, *loss});
      if (const auto loss = loss_of(metrics.val_loss, metrics.val_loss_by_source)) curve.line.push_back({step, *loss});
    }
  }
  return curves;
}

/// The evaluation after a step with the lowest finite loss, and the earliest of equals.
std::optional<Point> lowest_of(const RunRecord& run) {
  std::optional<Point> lowest;
  for (const StepMetrics& metrics : run.steps) {
    const double loss = metrics.val_loss.value_or(NAN);
    if (std::isfinite(loss) && (!lowest || loss < lowest->value)) lowest = {static_cast<double>(metrics.step), loss};
  }
  return lowest;
}

std::string validation_table(const std::vector<RunRecord>& runs) {
  double lead = HUGE_VAL;
  for (const RunRecord& run : runs) {
    if (const std::optional<Point> lowest = lowest_of(run)) lead = std::min(lead, lowest->value);
  }
  const auto cell = [](std::optional<double> loss) {
    return "<td>" + (loss ? format_loss(*loss) : std::string(unknown));
  };
  std::string table =
      fmt::format("<table><thead><tr><th>Run<td>Baseline<td>Last<td>Lowest<td>At step{}<td>Best checkpoint<tbody>",
                  runs.size() > 1 ? "<td>Above the lowest run" : "");
  for (size_t i = 0; i < runs.size(); ++i) {
    const RunRecord& run = runs[i];
    std::optional<double> last;
    for (const StepMetrics& metrics : run.steps) last = metrics.val_loss ? metrics.val_loss : last;
    const std::optional<Point> lowest = lowest_of(run);
    table += fmt::format("\n<tr><th>{}{}", swatch(run_colour(i)), escape(run.name));
    table += cell(run.steps.empty() ? std::nullopt : run.steps.front().baseline_val_loss) + cell(last);
    table += lowest ? fmt::format("{}<td>{:.0f}", cell(lowest->value), lowest->step) : cell({}) + cell({});
    if (runs.size() > 1)
      table += lowest && lowest->value > lead ? fmt::format("<td>+{:.3g}", lowest->value - lead) : cell({});
    table += run.best_checkpoint ? fmt::format("<td>step-{}", *run.best_checkpoint) : cell({});
  }
  return table + "</table>";
}

std::string source_charts(const std::vector<RunRecord>& runs) {
  std::set<std::string> names;
  for (const RunRecord& run : runs) {
    for (const StepMetrics& metrics : run.steps) {
      for (const LossBySource* losses : {&metrics.baseline_val_loss_by_source, &metrics.val_loss_by_source}) {
        for (const auto& [name, loss] : *losses) names.insert(name);
      }
    }
  }
  if (names.empty()) return {};

  std::string html = R"(<div class="columns sources">)";
  size_t drawn = 0;
  for (const std::string& name : names) {
    if (drawn++ == most_source_charts) break;
    const auto own = [&](std::optional<double> /*total*/, const LossBySource& by_source) {
      const auto found = by_source.find(name);
      return found == by_source.end() ? std::nullopt : std::optional(found->second);
    };
    const std::vector<Curve> curves = validation_curves(runs, own);
    std::vector<LegendEntry> lasts;
    for (const Curve& curve : curves) {
      if (!curve.line.empty()) lasts.push_back({curve.colour, format_loss(curve.line.back().value)});
    }
    html += card(name, "validation", lasts, line_chart(curves, Scale::settled, 328, 140));
  }
  html += "</div>\n";
  if (names.size() <= most_source_charts) return html;
  return html +
         fmt::format("<p class=\"none\">These are {} of {} sources. metrics.jsonl and TensorBoard have all.</p>\n",
                     most_source_charts, names.size());
}

}  // namespace

std::string validation_section(const std::vector<RunRecord>& runs) {
  const std::vector<Curve> curves =
      validation_curves(runs, [](std::optional<double> total, const LossBySource& /*by_source*/) { return total; });
  if (std::ranges::all_of(curves, [](const Curve& curve) { return curve.line.empty(); })) return {};
  return card("Validation loss", starts_above(curves) ? "by step; it starts above the scale" : "by step", {},
              line_chart(curves, Scale::settled, 1080, 230) + validation_table(runs)) +
         source_charts(runs);
}

}  // namespace braid::report
