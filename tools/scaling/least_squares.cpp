// At given exponents the law is linear in its other three numbers, so only the exponents are searched for.

#include "tools/scaling/least_squares.h"

#include <algorithm>
#include <cmath>

namespace braid::scaling {
namespace {

using Triple = std::array<double, 3>;  // for the two terms and the floor
using Exponents = std::array<double, 2>;

/// Solves the normal equations for the unknowns in the bit set `chosen`, with the others at 0.
std::optional<Triple> solve_for(unsigned chosen, std::array<Triple, 3> matrix, Triple sums) {
  for (size_t pivot = 0; pivot < 3; ++pivot) {
    if (!(chosen >> pivot & 1U)) continue;
    if (!(matrix[pivot][pivot] > 1e-14)) return std::nullopt;
    for (size_t row = 0; row < 3; ++row) {
      if (row == pivot) continue;
      const double factor = matrix[row][pivot] / matrix[pivot][pivot];
      for (size_t column = 0; column < 3; ++column) matrix[row][column] -= factor * matrix[pivot][column];
      sums[row] -= factor * sums[pivot];
    }
  }
  for (size_t i = 0; i < 3; ++i) sums[i] = chosen >> i & 1U ? sums[i] / matrix[i][i] : 0;
  return sums;
}

Solution best_at(const Exponents& exponents, std::span<const ScalingPoint> points, std::array<bool, 2> varies) {
  // Sizes count from the least, which keeps all three columns near 1.
  const std::array least{extent(points, 0).first, extent(points, 1).first};
  std::vector<Triple> rows;
  rows.reserve(points.size());
  std::array<Triple, 3> matrix{};
  Triple sums{};
  for (const ScalingPoint& point : points) {
    Triple& row = rows.emplace_back(Triple{0, 0, 1 / point.loss});
    for (size_t i = 0; i < 2; ++i) row[i] = varies[i] ? std::pow(least[i] / point.size[i], exponents[i]) * row[2] : 0;
    for (size_t i = 0; i < 3; ++i) {
      sums[i] += row[i];
      for (size_t j = 0; j < 3; ++j) matrix[i][j] += row[i] * row[j];
    }
  }

  Solution best{.law = {.exponents = exponents}, .squares = INFINITY};
  for (unsigned chosen = 1; chosen < 8; ++chosen) {
    const std::optional<Triple> values = solve_for(chosen, matrix, sums);
    if (!values || std::ranges::min(*values) < 0) continue;
    const auto [first, second, floor] = *values;
    double squares = 0;
    for (const Triple& row : rows) squares += std::pow(first * row[0] + second * row[1] + floor * row[2] - 1, 2);
    if (squares < best.squares) best = {{floor, {first, second}, exponents}, squares};
  }
  for (size_t i = 0; i < 2; ++i) best.law.coefficients[i] *= std::pow(least[i], exponents[i]);
  return best;
}

}  // namespace

Solution least_squares(std::span<const ScalingPoint> points, std::array<bool, 2> varies, const PowerLaw* near) {
  constexpr double grid_step = 0.25;  // in the exponents' logarithms
  const double middle = std::sqrt(least_exponent * most_exponent);
  Solution best = best_at(near ? near->exponents : Exponents{middle, middle}, points, varies);

  // Tries a square of neighbours, and says whether one was better.
  const auto improve = [&](double step, int radius) {
    const Solution centre = best;
    const std::array reach{varies[0] ? radius : 0, varies[1] ? radius : 0};
    const auto moved = [&](size_t i, int steps) {
      return std::clamp(centre.law.exponents[i] * std::exp(step * steps), least_exponent, most_exponent);
    };
    for (int first = -reach[0]; first <= reach[0]; ++first) {
      for (int second = -reach[1]; second <= reach[1]; ++second) {
        const Solution tried = best_at({moved(0, first), moved(1, second)}, points, varies);
        if (tried.squares < best.squares) best = tried;
      }
    }
    return best.squares < centre.squares;
  };
  if (!near) improve(grid_step, static_cast<int>(std::ceil(std::log(most_exponent / middle) / grid_step)));
  for (double step = grid_step; step > 1e-5;) {
    if (!improve(step, 1)) step /= 2;
  }
  return best;
}

Estimate estimate(const ScalingFit& fit, const std::function<double(const PowerLaw&)>& quantity) {
  std::vector<double> values(fit.draws.size());
  std::ranges::transform(fit.draws, values.begin(), quantity);
  std::ranges::sort(values);
  const double value = quantity(fit.law);
  const size_t tail = values.size() / 20;
  return {value, std::min(value, values.at(tail)), std::max(value, values.at(values.size() - 1 - tail))};
}

std::pair<double, double> extent(std::span<const ScalingPoint> points, size_t variable) {
  const auto [least, most] =
      std::ranges::minmax_element(points, {}, [&](const ScalingPoint& point) { return point.size[variable]; });
  return {least->size[variable], most->size[variable]};
}

}  // namespace braid::scaling
