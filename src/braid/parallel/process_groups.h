#pragma once

#include "braid/comm/channel.h"
#include "braid/parallel/mesh.h"

namespace braid {

/// All of a rank's channels. Every rank connects them in the order that they stand here.
struct ProcessGroups {
  /// Collective. `tied_stages` are the pipeline stages that hold a copy of a tied parameter, and `shard_size` replicas
  /// hold one copy of the state between them.
  ProcessGroups(const Mesh& mesh, std::span<const int> tied_stages, int shard_size, Device& device,
                Transport& transport)
      : world(device, transport, mesh.everyone()),
        data(device, transport, mesh.within_run("data", axis::data, shard_size)),
        shard_groups(device, transport, mesh.across_runs("shard_groups", axis::data, shard_size)),
        tensor(device, transport, mesh.group(axis::tensor)),
        stage(device, transport,
              mesh.size(axis::tensor) > 1 ? mesh.slice("stage", axis::pipeline) : Group{"stage", {mesh.rank()}}),
        activations(device, transport, {"activations", mesh.group(axis::pipeline).members}),
        gradients(device, transport, {"gradients", mesh.group(axis::pipeline).members}),
        tied(device, transport, mesh.subgroup("tied", axis::pipeline, tied_stages)) {}

  Channel world;
  Channel data;          ///< Within a shard group.
  Channel shard_groups;  ///< The holders of the same shard in each.
  Channel tensor;
  Channel stage;  ///< All ranks of this pipeline stage, if tensor ranks can hold the same weights. Otherwise this one.
  // The pipeline has a channel for each direction, so that a receive that is posted early holds up no reply.
  Channel activations;
  Channel gradients;
  Channel tied;
};

}  // namespace braid
