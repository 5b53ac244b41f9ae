#pragma once

#include <braid/comm/channel.h>
#include <braid/parallel/mesh.h>

namespace braid {

/// All of a rank's channels. Every rank connects them in the order that they stand here.
struct ProcessGroups {
  /// Collective. `tied_stages` are the pipeline stages that hold a copy of a tied parameter, and `shard_size` replicas
  /// hold one copy of the state between them. With `apart`, the links between those shard groups are slow.
  ProcessGroups(const Mesh& mesh, std::span<const int> tied_stages, int shard_size, bool apart, Device& device,
                Transport& transport)
      : apart(apart),
        world(device, transport, narrow(mesh.everyone())),
        replica(device, transport,
                apart ? narrow(mesh.keep_to_run({"replica", mesh.everyone().members, true}, axis::data, shard_size))
                      : Group{"replica", {mesh.rank()}}),
        data(device, transport, mesh.within_run("data", axis::data, shard_size)),
        shard_groups(device, transport, mesh.across_runs("shard_groups", axis::data, shard_size)),
        tensor(device, transport, mesh.group(axis::tensor)),
        stage(device, transport,
              mesh.size(axis::tensor) > 1 ? mesh.keep_to_run(mesh.slice("stage", axis::pipeline), axis::data,
                                                             apart ? shard_size : mesh.size(axis::data))
                                          : Group{"stage", {mesh.rank()}}),
        activations(device, transport, narrow({"activations", mesh.group(axis::pipeline).members})),
        gradients(device, transport, narrow({"gradients", mesh.group(axis::pipeline).members})),
        tied(device, transport, mesh.subgroup("tied", axis::pipeline, tied_stages)) {}

  bool apart;
  Channel world;
  Channel replica;  ///< If `apart`, all that hold one copy of the state: a shard group, on all stages and tensor ranks.
  Channel data;     ///< Within a shard group.
  Channel shard_groups;  ///< The holders of the same shard in each.
  Channel tensor;
  /// All ranks of this pipeline stage, or of the replica's if `apart`. Only this one without tensor parallelism.
  Channel stage;
  // The pipeline has a channel for each direction, so that a receive that is posted early holds up no reply.
  Channel activations;
  Channel gradients;
  Channel tied;

 private:
  static Group narrow(Group group) {
    group.narrow = true;
    return group;
  }
};

}  // namespace braid
