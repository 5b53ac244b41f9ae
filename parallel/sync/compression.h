#pragma once

#include "parallel/sync/codecs.h"

namespace braid {

/// Sums the replicas' gradients through a Codec. Only a weight's owner sends it, and then hands the sum on.
class CompressedSum {
 public:
  /// Collective. `replicas` are the ranks at this one's place in every replica.
  CompressedSum(const Config& config, const Stage& stage, Transport& transport, Group replicas);

  /// Collective. In place of complete_gradients(), and with the same effect on `squares`.
  void complete(int64_t step, Tensor squares);
  void list_state(ReplicaStates& all) const { codec_->list_state(all); }

 private:
  Codec::Norms complete_within_replica();

  Stage stage_;
  Channel replicas_;
  FlatShards flat_;
  std::unique_ptr<Codec> codec_;
  Buffer norms_;
};

}  // namespace braid
