#include "tools/gradcheck/comparison.h"

#include <cmath>
#include <numeric>

#include <fmt/core.h>

namespace braid::checking {
namespace {

constexpr double epsilon = std::numeric_limits<float>::epsilon();
// The first suits smooth functions of values near 1. The others are tried if it fails, as it does beside a kink.
constexpr std::array difference_steps{0x1p-7, 0x1p-9, 0x1p-11};
// A larger tensor is probed at this many elements, and along a few random directions that involve them all.
constexpr int64_t most_elements = 128;
constexpr int64_t directions = 4;

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double typical(const std::vector<double>& values) {
  return std::sqrt(dot(values, values) / static_cast<double>(values.size()));
}

/// A direction of length 1 in one tensor.
struct Probe {
  std::string where;
  std::vector<double> direction;
};

std::vector<Probe> choose_probes(int64_t count, const RandomSequence& random) {
  std::vector<Probe> probes;
  const int64_t elements = std::min(count, most_elements);
  for (int64_t i = 0; i < elements; ++i) {
    const Range run = split(count, elements, i);
    const int64_t index = run.begin + random.words(i)[0] % run.size();
    probes.push_back({fmt::format("at element {}", index), std::vector<double>(count)});
    probes.back().direction[index] = 1;
  }
  for (int64_t i = 0; elements < count && i < directions; ++i) {
    probes.push_back(
        {"along a random direction", draw(random.branch(i), count, 0, 1 / std::sqrt(static_cast<float>(count)))});
  }
  return probes;
}

/// The function whose gradient the module computes: the loss, or the output weighted by the gradient that it is given.
class Objective {
 public:
  Objective(const Subject& subject, Bench& bench, const Values& results)
      : subject_(subject), bench_(bench), point_(subject.point), centre_(of(results)) {
    const double size =
        subject.is_head ? std::abs(centre_) : std::sqrt(dot(results.at(output_name), results.at(output_name)));
    noise_ = 4 * epsilon * size / difference_steps.front();
  }

  /// What rounding may add to a finite difference.
  double noise() const { return noise_; }

  /// The one that is closest to `claimed`, or the first within `allowed` of it. A kink spoils only one side.
  double derivative(const std::string& name, const Probe& probe, double claimed, double allowed) {
    std::optional<double> best;
    for (const double step : difference_steps) {
      const double above = at(name, probe, step);
      const double below = at(name, probe, -step);
      for (const double slope : {(above - below) / (2 * step), (above - centre_) / step, (centre_ - below) / step}) {
        if (!best || std::abs(slope - claimed) < std::abs(*best - claimed) || std::isnan(*best)) best = slope;
        if (std::abs(slope - claimed) <= allowed) return slope;
      }
    }
    return *best;
  }

 private:
  double of(const Values& results) const {
    return subject_.is_head ? results.at(loss_name)[0] : dot(results.at(output_name), subject_.example.output_gradient);
  }

  double at(const std::string& name, const Probe& probe, double distance) {
    const std::vector<double>& start = subject_.point.at(name);
    std::vector<double>& moved = point_.at(name);
    for (size_t i = 0; i < moved.size(); ++i) moved[i] = start[i] + distance * probe.direction[i];
    const double value = of(bench_.run({.backward = false}, point_));
    moved = start;
    return value;
  }

  const Subject& subject_;
  Bench& bench_;
  Values point_;
  double centre_;
  double noise_;
};

}  // namespace

std::optional<std::string> find_difference(const std::vector<double>& actual, const std::vector<double>& expected,
                                           double factor, double floor) {
  constexpr double tolerance = 1e-3;  // other orders of summation stay far below it
  const double size = typical(expected);
  for (size_t i = 0; i < expected.size(); ++i) {
    const double value = i < actual.size() ? actual[i] : 0;
    if (std::abs(value - factor * expected[i]) <= floor + tolerance * factor * (size + std::abs(expected[i]))) continue;
    return fmt::format("element {} is {:.5g} instead of {:.5g}", i, value, factor * expected[i] + 0.0);
  }
  return std::nullopt;
}

double rounding_floor(const Values& results) {
  double largest = 0;
  for (const auto& [name, values] : results) largest = std::max(largest, typical(values));
  return 16 * epsilon * largest;
}

void compare_with_differences(const Subject& subject, Bench& bench, const Values& results, GradientCheck& check) {
  const double tolerance = subject.options.tolerance;
  Objective objective(subject, bench, results);
  for (const auto& [name, values] : subject.point) {
    const std::vector<double>& gradient = results.at(name);
    const double least_scale = std::max({typical(gradient), objective.noise() / tolerance, epsilon});
    for (const Probe& probe : choose_probes(std::ssize(values), {subject.options.seed, name + " probes"})) {
      const double claimed = dot(gradient, probe.direction);
      const double scale = std::max(std::abs(claimed), least_scale);
      const double found = objective.derivative(name, probe, claimed, tolerance * scale);
      const double error = std::abs(found - claimed) / scale;
      ++check.derivatives;
      check.largest_error = std::max(check.largest_error, error);
      if (error <= tolerance) continue;
      check.faults.push_back({name, fmt::format("its gradient is {:.5g} {}, but finite differences give {:.5g}",
                                                claimed, probe.where, found)});
      break;
    }
  }
}

}  // namespace braid::checking
