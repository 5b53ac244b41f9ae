#pragma once

#include <braid/comm/launch/options.h>
#include "tools/launch/topology.h"

namespace braid {

/// The CPUs of each local rank. Throws a ConfigError if there are too few cores for the binding.
std::vector<Cpus> plan_binding(Binding binding, int ranks, const Topology& topology);

/// Binds the calling thread and those that it starts. Their memory follows, as Linux places a page where it is touched.
void bind_to(const Cpus& cpus);

}  // namespace braid
