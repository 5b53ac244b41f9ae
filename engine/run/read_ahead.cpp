#include "engine/run/read_ahead.h"

namespace braid {

ReadAhead::ReadAhead(const Job& job, const Dataset& data, int rank)
    : job_(job), data_(data), replica_(job.layout.coordinates(rank).data) {}

void ReadAhead::fetch(Range batch) {
  batch_ = {};
  target_counts_.clear();
  samples_.clear();
  const size_t length = job_.format.length;
  for (int64_t index = batch.begin; index < batch.end; ++index) {
    target_counts_.push_back(target_count(index));
    if ((index - batch.begin) / job_.config.train.micro_batch % job_.layout.data != replica_) continue;
    std::vector<int32_t> ids(3 * length);
    const Sample sample{{ids.data(), length}, {ids.data() + length, length}, {ids.data() + 2 * length, length}};
    sample.clear();
    read(index, sample);
    samples_.emplace(index, std::move(ids));
  }
  batch_ = batch;
}

void ReadAhead::read(int64_t index, const Sample& sample) const {
  if (const auto kept = samples_.find(index); kept != samples_.end()) {
    auto ids = kept->second.begin();
    for (const std::span<int32_t> part : {sample.inputs, sample.targets, sample.positions})
      ids = std::ranges::copy_n(ids, std::ssize(part), part.begin()).in;
    return;
  }
  try {
    data_.read(index, sample);
  } catch (const DataChanged& error) {
    change_ = error.what();
    sample.clear();
    std::ranges::fill(sample.targets, masked_target);
  }
}

int64_t ReadAhead::target_count(int64_t index) const {
  if (batch_.contains(index)) return target_counts_[index - batch_.begin];
  try {
    return data_.target_count(index);
  } catch (const DataChanged& error) {
    change_ = error.what();
    return 0;
  }
}

}  // namespace braid
