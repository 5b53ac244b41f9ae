#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>

#include "kernels/check/cases.h"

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

/// The worst deviation of any result, in any of the problems, from what the CPU computes in fp32 on one thread.
Deviation check_operator(Device& device, DType dtype, const OperatorCase& operation, std::span<const Problem> problems);

/// Shrinks the problem if the device lacks the memory for it.
Speed time_operator(Device& device, DType dtype, const OperatorCase& operation, const Problem& problem);

/// The seconds that one of `count` calls takes, until the compute stream has run them.
double seconds_each(Device& device, int64_t count, const std::function<void()>& call);

}  // namespace braid::doctor
