#pragma once

#include <braid/config/cluster.h>

namespace braid {

/// How a job's ranks sit on a cluster: in order, filling one node after another.
struct Seating {
  Seating(const Cluster& cluster, int ranks, std::optional<int> given_threads);

  int node_of(int rank) const { return rank / node_ranks; }

  int node_ranks;  ///< On a full node.
  int nodes;
  int devices;   ///< In use, on all nodes.
  int threads;   ///< A rank's cores, or 1 on a GPU.
  int sharers;   ///< The most ranks on one device.
  double speed;  ///< A rank's, in devices.
};

}  // namespace braid
