#include "tools/plan/seating.h"

namespace braid {

Seating::Seating(const Cluster& cluster, int ranks, std::optional<int> given_threads) {
  const auto up = [](int64_t value, int64_t divisor) { return static_cast<int>(ceil_div(value, divisor)); };
  const bool cores = cluster.device.kind == DeviceKind::cpu;
  const int own = cluster.node.devices;
  const int room = std::max(1, own / (cores ? given_threads.value_or(1) : 1));
  node_ranks = std::min(ranks, std::max(room, up(ranks, cluster.nodes.value_or(ranks))));
  nodes = up(ranks, node_ranks);

  threads = cores ? given_threads.value_or(std::max(1, own / node_ranks)) : 1;
  const int64_t wanted = int64_t{node_ranks} * threads;
  devices = static_cast<int>(std::min(int64_t{ranks} * threads, int64_t{nodes} * own));
  sharers = up(wanted, own);
  // The system moves threads between cores, but a rank stays on its GPU.
  const double share = cores ? std::min(1.0, own / static_cast<double>(wanted)) : 1.0 / sharers;
  speed = share * (1 + (threads - 1) * cluster.efficiency.threads);
}

}  // namespace braid
