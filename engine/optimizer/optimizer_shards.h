#pragma once

#include <deque>

#include <braid/embed/sharded_optimizer.h>
#include "memory/zero/unit.h"

namespace braid {

/// A Unit for each of a program's buckets, and the copies between the two. It only queues work.
///
/// The program's buffers are the whole weights, so with ZeRO a unit keeps only its shard of them at any stage, and is
/// gathered just to be copied out. At most one unit is being gathered and one reduced at a time.
class OptimizerShards {
 public:
  /// The arena's capacity for these arguments.
  static int64_t plan(std::span<const Bucket> buckets, const OptimizerOptions& options, const Channel& replicas);

  /// All arguments must outlive it.
  OptimizerShards(std::span<const Bucket> buckets, const OptimizerOptions& options, Device& device, Arena& arena,
                  Channel& replicas);

  /// From the program's buffers.
  void take_weights(size_t bucket);
  void take_gradients(size_t bucket);
  /// To them.
  void start_gather(size_t bucket);
  void give_weights(size_t bucket);

  /// Ends the step's sum, and adds this rank's share of its squares to `squares`.
  void complete_gradients(Tensor squares);
  /// Holds the compute stream until no transfer is left.
  void await_transfers();

  std::deque<Unit>& units() { return units_; }
  ShardStore& store() { return store_; }
  const UpdateRule& rule() const { return *rule_; }

 private:
  /// Adds the bucket's buffers of this kind to the unit's gradient, or zeros if there is no kind.
  void contribute(size_t bucket, Tensor TrainedTensor::* buffer);
  void start_reduction(size_t bucket);
  void end_reduction();
  void drop_gather();

  std::span<const Bucket> buckets_;
  Device& device_;
  Channel& replicas_;
  ZeroPolicy zero_;
  std::unique_ptr<UpdateRule> rule_;
  ShardStore store_;
  std::deque<Parameter> parameters_;
  std::deque<Unit> units_;
  Unit* gathering_ = nullptr;
  Unit* reducing_ = nullptr;
};

}  // namespace braid
