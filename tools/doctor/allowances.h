#pragma once

#include <braid/comm/world.h>
#include <braid/config/cluster.h>

namespace braid::doctor {

/// Collective. Replaces the allowances on a GPU by the free memory that a device and each kind of communicator take
/// away, on the rank where that is most. NCCL's stay as they are unless several ranks each have a GPU of their own.
///
/// What other programs hold on GPU `index` counts as the context's, so no other device of this process may be open.
void measure_allowances(Cluster::Allowance& allowance, int index, const World& world);

}  // namespace braid::doctor
