#pragma once

namespace braid {

/// Which training state is split among the replicas (Rajbhandari et al., 2020). Each implies those above it.
struct ZeroPolicy {
  bool shards_optimizer = false;  ///< The master weights too.
  bool shards_gradients = false;
  bool shards_weights = false;

  /// One replica's shard is the whole, so it keeps everything in place rather than copying to itself.
  static constexpr ZeroPolicy of(int stage, int replicas) {
    return replicas > 1 ? ZeroPolicy{stage >= 1, stage >= 2, stage >= 3} : ZeroPolicy{};
  }
};

}  // namespace braid
