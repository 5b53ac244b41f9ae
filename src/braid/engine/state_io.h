#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <span>

#include "braid/checkpoint/checkpoint_reader.h"
#include "braid/memory/unit.h"

namespace braid {

/// Fills `values` with one box of a global tensor.
using WeightSource = std::function<void(const GlobalTensor& tensor, const Box& box, std::span<float> values)>;

/// Each value depends only on the seed, the tensor's name and its place in the tensor.
WeightSource random_weights(uint64_t seed, int threads);

/// Moves a rank's shards between the device and the host through one small pinned buffer, so that loading and saving
/// need no more memory than training, unless a snapshot is asked for.
class StateIo {
 public:
  /// All arguments must outlive it.
  StateIo(Device& device, std::deque<Unit>& units, Depot& depot, const UpdateRule& rule);

  /// Those of the optimizer.
  std::vector<std::string> state_names() const { return rule_.state_names(); }

  /// These ask only for this rank's shards. The second also loads the optimizer's state.
  void load_weights(const WeightSource& source);
  void load_state(const CheckpointReader& reader);
  /// Only this tensor's weights.
  void load_tensor(std::string_view name, const WeightSource& source);
  /// Throws what load_state() would, and changes nothing.
  void try_state(const CheckpointReader& reader);
  /// Collective, and synchronises. Ends loading.
  void publish();

  /// The weights and optimizer state that this rank owns. Fetching from the entries needs this object.
  std::vector<ShardEntry> owned_entries();
  int64_t owned_bytes() const;
  /// The same from a copy on the host, which lasts until the next call. Any thread may fetch, until `abandoned` is set.
  std::vector<ShardEntry> snapshot(const std::atomic<bool>& abandoned);
  /// Copies a run of an fp32 shard to the host.
  void download(const Shard& from, Range run, std::span<float> to);

 private:
  /// A box that this rank saves, and where it is.
  struct Owned {
    ShardEntry entry;  // without its fetch
    const Shard* shard;
    Range range;
  };

  std::vector<Owned> owned() const;
  void load(const Unit& unit, const Shard& shard, const WeightSource& source);
  void load(const FlatLayout::Fragment& fragment, const Shard* shard, const WeightSource& source);
  std::span<float> staging(int64_t count) const { return {reinterpret_cast<float*>(pinned_.get()), size_t(count)}; }

  Device& device_;
  std::deque<Unit>& units_;
  Depot& depot_;
  const UpdateRule& rule_;
  Memory pinned_;
  Memory snapshot_;  // from the first one on
};

}  // namespace braid
