#pragma once

#include "kernels/check/cases.h"
#include "kernels/check/figures.h"

namespace braid::doctor {

/// The worst deviation of any result, in any of the problems, from what the CPU computes in fp32 on one thread.
Deviation check_operator(Device& device, DType dtype, const OperatorCase& operation, std::span<const Problem> problems);

/// Shrinks the problem if the device lacks the memory for it.
Speed time_operator(Device& device, DType dtype, const OperatorCase& operation, const Problem& problem);

/// The seconds that one of `count` calls takes, until the compute stream has run them.
double seconds_each(Device& device, int64_t count, const std::function<void()>& call);

}  // namespace braid::doctor
