#pragma once

#include <optional>

namespace braid::cpu {

/// The fp32 FLOP/s that this many threads can reach at most, where `sharers` processes have this one's cores between
/// them. A core's rate is measured once, over 2 ms of multiply-adds in registers. Empty on a CPU without fused ones.
std::optional<double> peak_flops(int threads, int sharers);

}  // namespace braid::cpu
