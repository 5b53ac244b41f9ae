#pragma once

#include "memory/zero/replica_state.h"
#include "parallel/stage.h"

namespace braid {

/// A rank's shards of all units end to end, so that one call crosses the slow link however many units there are.
/// Ranks at the same place in each replica lay them out alike.
class FlatShards {
 public:
  /// `with_copies` includes the units of tied tensors that another stage owns.
  FlatShards(const Stage& stage, bool with_copies);

  int64_t size() const { return size_; }
  /// Empty for a unit that is left out.
  Range of(size_t unit) const { return ranges_[unit]; }
  /// Zeros, with room for `extra` values after the shards.
  Buffer allocate(DType dtype, int64_t extra = 0) const;
  /// Lists each unit's part of such a vector.
  void list(ReplicaStates& all, const std::string& name, const Buffer& values, bool owners_only) const;

 private:
  Stage stage_;
  std::vector<Range> ranges_;
  int64_t size_ = 0;
};

/// Runs `work` on the whole of a shard, which may be offloaded.
void with_shard(Depot& depot, const Shard& shard, Loan::Use use, const std::function<void(Tensor)>& work);

}  // namespace braid
