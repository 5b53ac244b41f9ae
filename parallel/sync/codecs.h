#pragma once

#include <braid/config/config.h>
#include "parallel/sync/flat_shards.h"

namespace braid {

/// One way to sum the replicas' gradients with less traffic. All replicas get the same bits.
class Codec {
 public:
  /// Both are [1] fp64.
  struct Norms {
    Tensor own;    ///< The squared norm of this replica's gradient.
    Tensor guard;  ///< If any replica's is not finite, neither is this: then no state changes, and the sum is NaN.
  };

  virtual ~Codec() = default;

  /// Whether it keeps what it could not send, and so needs the Norms.
  virtual bool has_memory() const { return true; }
  virtual void list_state(ReplicaStates& /*all*/) const {}

  /// Takes a run of this replica's gradient, which belongs at `place` in the flat shards.
  virtual void put(Range place, Tensor gradient, const Norms& norms) = 0;
  /// Collective over the replicas.
  virtual void exchange(int64_t step, const Norms& norms) = 0;
  /// Assigns the sum to the whole of a unit's gradient shard.
  virtual void get(size_t unit, Tensor gradient) = 0;
};

/// Whether top-k is Deep Gradient Compression, which takes momentum and clipping over from the optimizer.
inline bool uses_dgc(const Config& config) {
  return config.sync.compression == Compression::topk && config.optimizer.name == OptimizerKind::sgd;
}

/// The share of each tensor that top-k sends in a step.
double density_at(const Config& config, int64_t step);

/// All references must outlive it.
std::unique_ptr<Codec> make_codec(const Config& config, const Stage& stage, const FlatShards& flat, Channel& replicas);

}  // namespace braid
