#pragma once

#include <cstdint>
#include <vector>

namespace braid {

/// Samples of the caller's own, one after another, each as a Sample describes it. Empty inputs or targets are zeros.
struct Batch {
  std::vector<std::int32_t> inputs;
  std::vector<std::int32_t> targets;  ///< A negative one takes no part in the loss.
  std::vector<float> features;
  std::vector<float> labels;
};

}  // namespace braid
