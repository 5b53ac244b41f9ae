#include "parallel/pipeline/balance.h"

#include <limits>
#include <numeric>

#include "core/check.h"

namespace braid {
namespace {

constexpr double impossible = std::numeric_limits<double>::infinity();

struct Cut {
  double score = impossible;
  std::vector<Range> runs;
};

/// The cut with the lowest score, where `extend(score, cost)` scores one more run. `sums` are the costs' prefix sums.
template <class Extend>
Cut best_cut(const std::vector<int64_t>& sums, int chunks, const Extend& extend) {
  std::vector<Cut> best(sums.size());  // of each prefix, with the runs so far
  best.front().score = 0;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    std::vector<Cut> longer(sums.size());
    for (int64_t end = 1; end < std::ssize(sums); ++end) {
      // Among equals the earlier runs are the shorter ones, since earlier stages hold more micro-batches.
      for (int64_t begin = 0; begin < end; ++begin) {
        const double score = extend(best[begin].score, static_cast<double>(sums[end] - sums[begin]));
        if (score >= longer[end].score) continue;
        longer[end] = {score, best[begin].runs};
        longer[end].runs.push_back({begin, end});
      }
    }
    best = std::move(longer);
  }
  return best.back();
}

}  // namespace

std::vector<Range> balance(std::span<const int64_t> costs, int chunks) {
  require(1 <= chunks && chunks <= std::ssize(costs), "{} modules do not fill {} chunks", costs.size(), chunks);
  std::vector<int64_t> sums(costs.size() + 1);
  std::partial_sum(costs.begin(), costs.end(), sums.begin() + 1);

  const double pace = best_cut(sums, chunks, [](double worst, double cost) { return std::max(worst, cost); }).score;
  const auto squares = [&](double total, double cost) { return cost > pace ? impossible : total + cost * cost; };
  return best_cut(sums, chunks, squares).runs;
}

}  // namespace braid
