#pragma once

#include <braid/comm/world.h>
#include <braid/config/cluster.h>

namespace braid {

/// This machine's devices of that kind, or its CPU if it has no GPU. Nothing is timed, so it is the same each time but
/// for the free memory: rates are the data sheet's for a known GPU, and otherwise typical ones. Opens no device.
Cluster describe_machine(DeviceKind kind);

/// The same for the ranks of `world`, as if all of its machines were like this one.
Cluster describe_machines(DeviceKind kind, const World& world);

}  // namespace braid
