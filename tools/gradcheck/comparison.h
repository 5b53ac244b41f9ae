#pragma once

#include "tools/gradcheck/bench.h"

namespace braid::checking {

/// Says where `actual` is not `factor` times `expected`, within rounding, or nothing. `floor` is the least difference
/// that counts.
std::optional<std::string> find_difference(const std::vector<double>& actual, const std::vector<double>& expected,
                                           double factor, double floor);

/// What rounding in fp32 may leave of a value that should be 0, among these results.
double rounding_floor(const Values& results);

/// Compares the gradients in `results` with finite differences around the subject's point, and adds to `check`.
void compare_with_differences(const Subject& subject, Bench& bench, const Values& results, GradientCheck& check);

}  // namespace braid::checking
