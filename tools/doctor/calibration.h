#pragma once

#include <braid/comm/communicator.h>
#include <braid/comm/world.h>
#include <braid/config/cluster.h>

namespace braid::doctor {

/// Collective. Replaces the figures of `cluster` that the operators' speeds tell, by the slowest rank's. Those ranks
/// that `take_part` run at the same time, as in training. A CPU device has one thread.
void time_devices(Cluster& cluster, Device& device, bool take_part, const World& world);

/// Collective. The same for what the first rank gains from having all of a CPU's cores.
void time_threads(Cluster& cluster, const World& world);

/// Collective. The same for the links within machines and between them.
void time_links(Cluster& cluster, Device& device, Transport& transport, const World& world);

/// Collective. Replaces the allowances on a GPU by the free memory that a device and each kind of communicator take
/// away, on the rank where that is most. NCCL's stay as they are unless several ranks each have a GPU of their own.
///
/// What other programs hold on GPU `index` counts as the context's, so no other device of this process may be open.
void measure_allowances(Cluster::Allowance& allowance, int index, const World& world);

}  // namespace braid::doctor
