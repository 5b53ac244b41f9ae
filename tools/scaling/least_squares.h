#pragma once

#include <functional>
#include <span>

#include <braid/scaling/scaling.h>

namespace braid::scaling {

inline constexpr double least_exponent = 0.01;
inline constexpr double most_exponent = 3;

struct Solution {
  PowerLaw law;
  double squares = 0;  ///< The sum of the squared errors, each as a share of its loss.
};

/// The law with the least `squares` and no negative part. With `near`, it looks only downhill from those exponents.
Solution least_squares(std::span<const ScalingPoint> points, std::array<bool, 2> varies,
                       const PowerLaw* near = nullptr);

/// A quantity of the fit's law, with its interval over the draws.
Estimate estimate(const ScalingFit& fit, const std::function<double(const PowerLaw&)>& quantity);

/// The least and the greatest size.
std::pair<double, double> extent(std::span<const ScalingPoint> points, size_t variable);

}  // namespace braid::scaling
