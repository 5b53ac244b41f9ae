#include "parallel/sync/flat_shards.h"

namespace braid {

FlatShards::FlatShards(const Stage& stage, bool with_copies) : stage_(stage) {
  for (size_t i = 0; i < stage.units.size(); ++i) {
    const bool held = with_copies || !stage.partition.units[i].copy;
    size_ = ranges_.emplace_back(Range{size_, size_ + (held ? stage.units[i].layout().shard.size() : 0)}).end;
  }
}

Buffer FlatShards::allocate(DType dtype, int64_t extra) const {
  Buffer values = stage_.arena.allocate(Category::optimizer, dtype, 1, size_ + extra);
  stage_.device.operators().zero(values);
  return values;
}

void FlatShards::list(ReplicaStates& all, const std::string& name, const Buffer& values, bool owners_only) const {
  all.names.push_back(name);
  for (size_t i = 0; i < ranges_.size(); ++i) {
    if (!of(i).empty()) all.states.push_back({name, &stage_.units[i], {values.view(values.slice(of(i)))}, owners_only});
  }
}

void with_shard(Depot& depot, const Shard& shard, Loan::Use use, const std::function<void(Tensor)>& work) {
  Loan loan = depot.borrow(shard, {0, shard.values.count()}, use);
  work(depot.await(loan));
  depot.give_back(std::move(loan));
  depot.await_returns();
}

}  // namespace braid
