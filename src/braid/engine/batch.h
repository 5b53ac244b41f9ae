#pragma once

#include <cstdint>
#include <vector>

namespace braid {

/// A global batch of the caller's own: train.global_batch sequences of data.seq_len ids, one after another.
struct Batch {
  std::vector<std::int32_t> inputs;
  std::vector<std::int32_t> targets;  ///< A negative one takes no part in the loss.
};

}  // namespace braid
