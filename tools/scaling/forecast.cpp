#include <algorithm>
#include <cmath>

#include <braid/core/text.h>
#include "core/check.h"
#include "tools/scaling/least_squares.h"

namespace braid {
namespace scaling {
namespace {

using Given = std::array<std::optional<double>, 2>;

/// What the loss tends to as the sizes that are not given grow.
double limit_of(const PowerLaw& law, const Given& given) {
  return law.loss({given[0].value_or(INFINITY), given[1].value_or(INFINITY)});
}

/// Fills in the sizes that are not given, with infinity where the law never reaches `loss`.
std::array<double, 2> size_for(const PowerLaw& law, const Given& given, double loss) {
  const double gap = loss - limit_of(law, given);
  std::array<double, 2> size{};
  for (size_t i = 0; i < 2; ++i) {
    // The product of the sizes is least where each term has the other's share of the exponents.
    const double share = given[1 - i] ? 1 : law.exponents[1 - i] / (law.exponents[0] + law.exponents[1]);
    size[i] =
        given[i].value_or(gap > 0 ? std::pow(law.coefficients[i] / (gap * share), 1 / law.exponents[i]) : INFINITY);
  }
  return size;
}

Given given_sizes(const ScalingFit& fit, const ScalingQuestion& question) {
  Given given = question.size;
  for (size_t i = 0; i < 2; ++i) {
    const char* name = scaling_variables[i];
    const double most = extent(fit.runs.points, i).second;
    const double asked = given[i].value_or(most);
    require<ConfigError>(asked >= 1 && std::isfinite(asked), "{} must be a number from 1, not {}", name, asked);
    require<DataError>(fit.varies[i] || std::abs(asked / most - 1) < 0.02,
                       "all runs have {} {}, so they say nothing about {}. Add runs that differ in that.",
                       format_count(most), name, format_count(asked));
    if (!fit.varies[i] || !question.loss) given[i] = asked;
  }
  return given;
}

}  // namespace
}  // namespace scaling

Forecast forecast(const ScalingFit& fit, const ScalingQuestion& question) {
  using namespace scaling;
  const Given given = given_sizes(fit, question);
  const double target = question.loss.value_or(0);
  if (question.loss) {
    require<ConfigError>(target > 0 && std::isfinite(target), "the target loss must be above 0, not {}", target);
    require<ConfigError>(!given[0] || !given[1],
                         "a target loss needs a size to solve for: leave out one that the runs vary");
    const Estimate limit = estimate(fit, [&](const PowerLaw& law) { return limit_of(law, given); });
    const size_t fixed = given[0] ? 0 : 1;
    require<DataError>(
        target > limit.value, "a loss of {} is out of reach: the floor{} is {:.4g} ({:.4g} to {:.4g})", target,
        given[fixed] ? fmt::format(" at {} {}", format_count(*given[fixed]), scaling_variables[fixed]) : "",
        limit.value, limit.low, limit.high);
  }

  const auto size = [&](const PowerLaw& law) { return size_for(law, given, target); };
  const ScalingPoint& largest = fit.runs.points.back();
  const double flops_each = largest.flops_per_token / largest.size[0];  // for a token and a parameter: about 6
  Forecast result{
      .loss = estimate(fit, [&](const PowerLaw& law) { return question.loss ? target : law.loss(size(law)); }),
      .flops = estimate(fit, [&](const PowerLaw& law) { return flops_each * size(law)[0] * size(law)[1]; }),
      .reach = 1};
  for (size_t i = 0; i < 2; ++i) {
    result.size[i] = estimate(fit, [&](const PowerLaw& law) { return size(law)[i]; });
    const auto [least, most] = extent(fit.runs.points, i);
    result.reach = std::max({result.reach, result.size[i].value / most, least / result.size[i].value});
  }
  return result;
}

}  // namespace braid
