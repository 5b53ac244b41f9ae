#pragma once

#include <valarray>

#include "tests/support/own_model.h"

namespace braid::test::bowl {

// A model whose gradient needs no engine: a sample is a point, and its loss half the squared distance of the weights
// from it. The weights are a matrix and a vector, end to end.

using Vector = std::valarray<double>;

inline constexpr Range matrix{0, 600};
inline constexpr Range vector{600, 607};
inline constexpr size_t size = vector.end;

/// Each coordinate is normal around `centre`, with a deviation of 1.
Vector point(int64_t sample);
inline constexpr double centre = 0.25;

Task task();
/// Unshuffled, on `replicas` ranks that each take one sample a step.
Config config(int replicas, const std::string& overrides);
Vector weights_of(Engine& engine);

/// What `replica` adds to the gradient of a step.
inline Vector share(const Vector& weights, int64_t step, int replica, int replicas) {
  return (weights - point((step - 1) * replicas + replica)) / double(replicas);
}
inline double norm(const Vector& values) { return std::sqrt((values * values).sum()); }

}  // namespace braid::test::bowl
