#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>

namespace braid::doctor {

/// How far a result is from the expected one.
struct Deviation {
  double error = 0;  ///< The largest difference, as a share of the largest expected magnitude. NaN if any value is.
  double limit = 0;

  bool acceptable() const { return error <= limit; }
  bool worse_than(const Deviation& other) const;
};

Deviation compare(std::span<const double> actual, std::span<const double> expected, double limit);

/// Such as "the error is 3.1e-02 and the limit 3.9e-03".
std::string describe(const Deviation& deviation);

struct Speed {
  enum class Unit : std::uint8_t { flops, bytes, calls };

  double per_second = std::numeric_limits<double>::infinity();  ///< Infinite until it is measured.
  Unit unit = Unit::bytes;
  int shrunk = 1;  ///< The factor by which the problem was cut to fit in memory.

  bool worse_than(const Speed& other) const { return per_second < other.per_second; }
};

/// Such as "  812.5 GFLOP/s", aligned for a table.
std::string describe(const Speed& speed);

}  // namespace braid::doctor
