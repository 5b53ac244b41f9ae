#pragma once

#include <functional>
#include <span>

#include "braid/checkpoint/checkpoint.h"
#include "braid/engine/trainer.h"

namespace braid {

/// Fills `values` with one box of a global tensor.
using WeightSource = std::function<void(const GlobalTensor& tensor, const Box& box, std::span<float> values)>;

/// Each value depends only on the seed, the tensor's name and its place in the tensor.
WeightSource random_weights(uint64_t seed, int threads);

/// Moves a rank's shards between the device and the host through one small pinned buffer, so that loading and saving
/// need no more memory than training.
class StateIo {
 public:
  StateIo(Device& device, Trainer& trainer);

  /// Collective over the replicas. Asks `source` only for this rank's shards.
  void load_weights(const WeightSource& source);
  /// The weights and optimizer state that this rank owns. Fetching from the entries needs this object.
  std::vector<ShardEntry> owned_entries();
  /// Copies a run of an fp32 shard to the host.
  void download(const Shard& from, Range run, std::span<float> to);

 private:
  std::span<float> staging(int64_t count) const { return {reinterpret_cast<float*>(pinned_.get()), size_t(count)}; }

  Trainer& trainer_;
  Memory pinned_;
};

}  // namespace braid
