#include "engine/inference/token_choice.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/check.h"

namespace braid {

int32_t choose_token(std::span<const float> logits, double temperature, double top_p, double uniform) {
  require<DataError>(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }),
                     "the model's logits are not finite; its weights may be those of a run that diverged");
  const auto best = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<int32_t>(best - logits.begin());

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (top_p < 1) std::ranges::stable_sort(ids, std::greater(), [&](int32_t id) { return logits[id]; });
  std::vector<double> sums(ids.size());
  std::transform_inclusive_scan(ids.begin(), ids.end(), sums.begin(), std::plus(),
                                [&](int32_t id) { return std::exp((logits[id] - *best) / temperature); });
  const auto last = std::ranges::lower_bound(sums, top_p * sums.back());
  return ids[std::upper_bound(sums.begin(), last, uniform * *last) - sums.begin()];
}

}  // namespace braid
