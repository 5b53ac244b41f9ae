#pragma once

#include "parallel/sync/replica_sync.h"

namespace braid {

/// Collective. Sums the replicas' gradients in every step, but sends them as sync.compression says.
std::unique_ptr<ReplicaSync> make_compressed_sync(const Config& config, LocalModel& local, Transport& transport);

}  // namespace braid
