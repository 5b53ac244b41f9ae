#include <braid/data/dataset.h>

#include <algorithm>
#include <numeric>

namespace braid {

void Sample::clear() const {
  std::ranges::fill(inputs, 0);
  std::ranges::fill(targets, 0);
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::fill(features, 0.0F);
  std::ranges::fill(labels, 0.0F);
}

}  // namespace braid
