#pragma once

#include <functional>

#include "tests/emulated_gpu/counts.h"

namespace braid::emulated {

/// Calls `run`, and counts it as a launch of the kernel at this address, with the accesses that are noted meanwhile.
void count_launch(Counts& counts, const void* kernel, const std::function<void()>& run);

}  // namespace braid::emulated
