#pragma once

#include <string>

#include <braid/comm/world.h>

namespace braid {

/// Collective. The network interface on which this rank talks to the others: loopback in a job on one machine, and
/// otherwise the one that reaches the store. Empty if that cannot be told.
std::string job_interface(const World& world);

}  // namespace braid
