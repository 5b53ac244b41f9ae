#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include <braid/core/random.h>
#include <braid/core/text.h>
#include "core/check.h"
#include "tools/scaling/least_squares.h"

namespace braid {
namespace scaling {
namespace {

using Points = std::vector<ScalingPoint>;

constexpr double same_size = 1.02;  // whole steps of different batches give slightly different tokens
constexpr double narrowest_range = 4;
constexpr double most_scatter = 0.05;
constexpr double loose_exponent = 2;  // the ratio of its interval's ends
constexpr double unknown_exponent = 10;
constexpr int draw_count = 400;

int64_t unknowns(std::array<bool, 2> varies) { return 1 + 2 * std::ranges::count(varies, true); }

int count_sizes(const Points& points, size_t variable) {
  std::vector<double> sizes;
  for (const ScalingPoint& point : points) sizes.push_back(point.size[variable]);
  std::ranges::sort(sizes);
  int count = 0;
  for (double last = 0; const double size : sizes) {
    if (size <= last * same_size) continue;
    last = size;
    ++count;
  }
  return count;
}

/// Of the sizes' logarithms.
double size_correlation(const Points& points) {
  std::array<double, 2> means{};
  for (const ScalingPoint& point : points) {
    for (size_t i = 0; i < 2; ++i) means[i] += std::log(point.size[i]) / static_cast<double>(points.size());
  }
  double xx = 0, xy = 0, yy = 0;
  for (const ScalingPoint& point : points) {
    const double x = std::log(point.size[0]) - means[0], y = std::log(point.size[1]) - means[1];
    xx += x * x, xy += x * y, yy += y * y;
  }
  return xy / std::sqrt(xx * yy);
}

/// Why runs of these sizes cannot support a fit, whatever their losses. Empty if they can.
std::string fault_of_sizes(const Points& points, std::array<bool, 2> varies) {
  const int64_t needed = std::max<int64_t>(unknowns(varies), 3) + 1;
  if (std::ssize(points) < needed) {
    return fmt::format("they are too few. The law and its uncertainty need {} finished runs, not {}", needed,
                       points.size());
  }
  if (!varies[0] && !varies[1]) return "they all have the same parameters and tokens. Vary either, or both";
  for (size_t i = 0; i < 2; ++i) {
    if (!varies[i]) continue;
    const auto [least, most] = extent(points, i);
    if (count_sizes(points, i) < 3) {
      return fmt::format("their {} take only two values. Add a third, or keep to one", scaling_variables[i]);
    }
    if (most * same_size < least * narrowest_range) {
      return fmt::format("their {} span too narrow a range, {} to {}. Make that a factor of {} or more",
                         scaling_variables[i], format_count(least), format_count(most), narrowest_range);
    }
  }
  if (varies[0] && varies[1] && size_correlation(points) > 0.995) {
    return "their parameters and tokens grow together, so the effects cannot be told apart. Train some of the models "
           "for other lengths too";
  }
  return {};
}

double error_of(const PowerLaw& law, const ScalingPoint& point) { return point.loss / law.loss(point.size) - 1; }

// Takes out the run that the others fit best without, for up to a quarter of the runs. The last removal that helped far
// more than chance would settles how many stay out, since outliers hide each other until then (Rosner, 1983).
Solution fit_without_outliers(ScalingRuns& runs, std::array<bool, 2> varies) {
  Points points = runs.points;
  Points removed;
  Solution current = least_squares(points, varies);
  Solution accepted = current;
  size_t outliers = 0;
  for (size_t turn = runs.points.size() / 4; turn > 0 && std::ssize(points) >= unknowns(varies) + 3; --turn) {
    std::ranges::sort(points, std::greater(),
                      [&](const auto& point) { return std::abs(error_of(current.law, point)); });
    Solution best = current;
    auto worst = points.end();
    for (auto suspect = points.begin(); suspect != points.end() && suspect - points.begin() < 8; ++suspect) {
      Points others(points.begin(), suspect);
      others.insert(others.end(), suspect + 1, points.end());
      if (!fault_of_sizes(others, varies).empty()) continue;
      const Solution without = least_squares(others, varies);
      if (without.squares < best.squares) best = without, worst = suspect;
    }
    if (worst == points.end()) break;
    removed.push_back(*worst);
    points.erase(worst);
    const double variance = best.squares / static_cast<double>(std::ssize(points) - unknowns(varies));
    if (current.squares - best.squares > 6 * 6 * variance && std::abs(error_of(best.law, removed.back())) > 0.02) {
      runs.points = points;
      accepted = best;
      outliers = removed.size();
    }
    current = best;
  }
  for (const ScalingPoint& point : std::span(removed).first(outliers)) {
    runs.notes.push_back(fmt::format("left out {}: its loss lies {:+.1f}% from the law that the others follow",
                                     point.name, 100 * error_of(accepted.law, point)));
  }
  return accepted;
}

// A parametric bootstrap. A few runs say little about their own scatter, so each repeat draws that too, which makes the
// intervals Student's.
std::vector<PowerLaw> draw_laws(const ScalingFit& fit) {
  const RandomSequence noise(0, "scaling law");
  Points points = fit.runs.points;
  const int64_t freedom = std::ssize(points) - unknowns(fit.varies);
  std::vector<float> normals(points.size() + freedom);
  std::vector<PowerLaw> draws;
  for (int draw = 0; draw < draw_count; ++draw) {
    noise.branch(draw).normal(0, normals);
    const auto spare = normals.end() - freedom;
    const double squares = std::inner_product(spare, normals.end(), spare, 0.0);
    const double scatter = std::min(1.0, fit.scatter * std::sqrt(static_cast<double>(freedom) / squares));
    for (size_t i = 0; i < points.size(); ++i) {
      points[i].loss = fit.law.loss(points[i].size) * std::exp(scatter * normals[i]);
    }
    draws.push_back(least_squares(points, fit.varies, &fit.law).law);
  }
  return draws;
}

}  // namespace
}  // namespace scaling

double PowerLaw::term(size_t variable, double size) const {
  return coefficients[variable] * std::pow(size, -exponents[variable]);
}

ScalingFit fit_scaling_law(ScalingRuns runs) {
  using namespace scaling;
  ScalingFit fit{std::move(runs)};
  Points& points = fit.runs.points;
  const auto refuse = [&](const std::string& reason) {
    std::string message = fmt::format("these runs cannot support a fit: {}.", reason);
    for (const std::string& note : fit.runs.notes) message += "\n  " + note;
    throw DataError(message);
  };
  for (const ScalingPoint& point : points) {
    for (const double value : {point.size[0], point.size[1], point.loss}) {
      require<DataError>(value > 0 && std::isfinite(value), "{}: its sizes and loss must be above 0", point.name);
    }
  }
  const auto sort_by_size = [&] {
    std::ranges::sort(points, {}, [](const ScalingPoint& point) { return std::tie(point.size, point.loss); });
  };
  sort_by_size();  // so that the order given changes nothing
  fit.varies = {count_sizes(points, 0) > 1, count_sizes(points, 1) > 1};
  if (const std::string fault = fault_of_sizes(points, fit.varies); !fault.empty()) refuse(fault);

  const Solution solution = fit_without_outliers(fit.runs, fit.varies);
  sort_by_size();
  fit.law = solution.law;
  fit.scatter = std::sqrt(solution.squares / static_cast<double>(std::ssize(points) - unknowns(fit.varies)));
  for (size_t i = 0; i < 2; ++i) {
    if (!fit.varies[i]) continue;
    const auto [least, most] = extent(points, i);
    const double fall = (fit.law.term(i, least) - fit.law.term(i, most)) / points.back().loss;
    if (fall > std::max(2 * fit.scatter, 1e-6)) continue;
    refuse(fmt::format("their loss does not fall from {} to {} {} by more than it scatters ({:.1f}%)",
                       format_count(least), format_count(most), scaling_variables[i], 100 * fit.scatter));
  }
  if (fit.scatter > most_scatter) {
    refuse(
        fmt::format("they scatter by {:.1f}% about the best power law. Look for runs that are too short or badly tuned",
                    100 * fit.scatter));
  }

  fit.draws = draw_laws(fit);
  fit.floor = estimate(fit, &PowerLaw::floor);
  for (size_t i = 0; i < 2; ++i) {
    if (!fit.varies[i]) continue;
    fit.exponents[i] = estimate(fit, [&](const PowerLaw& law) { return law.exponents[i]; });
    const auto [value, low, high] = fit.exponents[i];
    if (high < low * loose_exponent && high < most_exponent) continue;
    const std::string doubt = fmt::format(
        "at a scatter of {:.1f}%, the exponent of {} may be anything from {:.2g} to {:.2g}. Add runs, or widen their "
        "range",
        100 * fit.scatter, scaling_variables[i], low, high);
    if (high > low * unknown_exponent || high >= most_exponent) refuse(doubt);
    fit.runs.notes.push_back(doubt);
  }
  if (fit.floor.low == 0)
    fit.runs.notes.emplace_back("the runs show no floor yet, so far forecasts may be too hopeful");
  return fit;
}

}  // namespace braid
