#pragma once

#include <vector>

#include "braid/data/dataset.h"
#include "braid/parallel/pass.h"

namespace braid {

/// How a run of samples is cut into micro-batches. Micro-batch j is the same samples in every layout, and goes to
/// replica j mod `replicas`. All replicas run the same number, filled up with masked samples.
struct BatchShape {
  int64_t micro_batch = 1;
  int64_t length = 0;
  int replicas = 1;
  bool documents = false;  ///< Samples are packed with documents, and attention stays within each.

  /// For each replica.
  int micro_batches(int64_t samples) const { return static_cast<int>(ceil_div(samples, micro_batch * replicas)); }
};

/// Puts one replica's token ids on the device.
class Feeder {
 public:
  /// No load() has more than `most_samples`.
  Feeder(Device& device, Arena& arena, BatchShape shape, int replica, int64_t most_samples);

  /// Queues one upload. The compute stream must be synchronised before the next load().
  std::vector<MicroBatch> load(const Dataset& dataset, Range samples);

 private:
  Stream& stream_;
  BatchShape shape_;
  int replica_;
  Buffer ids_;  // for each micro-batch, a row of inputs, one of targets and one of positions
  Memory pinned_;
};

}  // namespace braid
