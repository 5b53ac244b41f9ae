#include "kernels/check/figures.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"

namespace braid::doctor {

bool Deviation::worse_than(const Deviation& other) const {
  if (std::isnan(error) || std::isnan(other.error)) return !std::isnan(other.error);
  if (limit == 0 || other.limit == 0) return error > other.error;
  return error / limit > other.error / other.limit;
}

Deviation compare(std::span<const double> actual, std::span<const double> expected, double limit) {
  require(actual.size() == expected.size(), "{} values cannot be compared with {}", actual.size(), expected.size());
  double largest_difference = 0;
  double largest_magnitude = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double difference = std::abs(actual[i] - expected[i]);
    if (std::isnan(difference)) return {difference, limit};
    largest_difference = std::max(largest_difference, difference);
    largest_magnitude = std::max(largest_magnitude, std::abs(expected[i]));
  }
  return {largest_magnitude > 0 ? largest_difference / largest_magnitude : largest_difference, limit};
}

std::string describe(const Deviation& deviation) {
  return fmt::format("the error is {:.2g} and the limit {:.2g}", deviation.error, deviation.limit);
}

std::string describe(const Speed& speed) {
  if (speed.unit == Speed::Unit::calls) return fmt::format("{:9.0f} calls/s", speed.per_second);
  return fmt::format("{:9.1f} {}{}", speed.per_second / 1e9, speed.unit == Speed::Unit::flops ? "GFLOP/s" : "GB/s",
                     speed.shrunk > 1 ? fmt::format(" (at 1/{} of the size, for lack of memory)", speed.shrunk) : "");
}

}  // namespace braid::doctor
