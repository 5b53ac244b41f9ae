#pragma once

#include <algorithm>

#include "braid/core/check.h"
#include "braid/data/dataset.h"
#include "braid/engine/batch.h"

namespace braid {

/// Checks a Batch and presents it as a dataset. The batch must outlive it.
class BatchDataset final : public Dataset {
 public:
  BatchDataset(const Batch& batch, int64_t samples, int64_t length, int64_t vocab) : batch_(batch), length_(length) {
    require<DataError>(std::ssize(batch.inputs) == samples * length && std::ssize(batch.targets) == samples * length,
                       "a batch has {} inputs and {} targets, but needs global_batch {} × seq_len {} of each",
                       batch.inputs.size(), batch.targets.size(), samples, length);
    for (size_t i = 0; i < batch.inputs.size(); ++i) {
      require<DataError>(0 <= batch.inputs[i] && batch.inputs[i] < vocab && batch.targets[i] < vocab,
                         "token {} of a batch has input {} and target {}, but the model's ids are 0 to {}", i,
                         batch.inputs[i], batch.targets[i], vocab - 1);
    }
  }

  int64_t size() const override { return std::ssize(batch_.inputs) / length_; }
  void read(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets) const override {
    std::ranges::copy(sequence(batch_.inputs, sample), inputs.begin());
    std::ranges::copy(sequence(batch_.targets, sample), targets.begin());
  }
  int64_t target_count(int64_t sample) const override {
    return std::ranges::count_if(sequence(batch_.targets, sample), [](int32_t id) { return id >= 0; });
  }

 private:
  std::span<const int32_t> sequence(std::span<const int32_t> ids, int64_t sample) const {
    return ids.subspan(sample * length_, length_);
  }

  const Batch& batch_;
  int64_t length_;
};

}  // namespace braid
