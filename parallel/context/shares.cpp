#include "parallel/context/shares.h"

#include <braid/parallel/tensor/heads.h>

namespace braid {
namespace {

// Into how many parts the heads are cut. Beyond their number, it is the divisor of `ranks` that leaves the busiest rank
// the least work, and of those the largest, which copies the fewest keys.
int count_head_parts(int64_t heads, int ranks) {
  if (ranks <= heads) return ranks;
  int best = 1;
  for (int parts = 2; parts <= heads; ++parts) {
    if (ranks % parts == 0 && round_up(heads, parts) <= round_up(heads, best)) best = parts;
  }
  return best;
}

std::vector<ContextShare::Heads> locate_heads(std::span<const AttentionShape> runs, Range wanted) {
  std::vector<ContextShare::Heads> found;
  int64_t first_column = 0;
  for (const AttentionShape& run : runs) {
    const auto columns = [&](Range heads, Range kind) {
      return heads.scaled(run.head_size).shifted(first_column + kind.begin);
    };
    for (const HeadRun& part : runs_of_heads(wanted.intersect({0, run.heads}), run.heads / run.kv_heads)) {
      AttentionShape shape = run;
      shape.heads = part.queries.size();
      shape.kv_heads = part.keys.size();
      found.push_back({.shape = shape,
                       .queries = columns(part.queries, run.queries()),
                       .keys = columns(part.keys, run.keys()),
                       .values = columns(part.keys, run.values())});
    }
    wanted = wanted.shifted(-run.heads);
    first_column += run.values().end;
  }
  return found;
}

std::vector<Range> early_and_late(int64_t length, int parts, int index) {
  const Range early = split(length, 2 * parts, index);
  const Range late = split(length, 2 * parts, 2 * parts - 1 - index);
  if (late.empty()) return {early};
  if (early.end == late.begin) return {{early.begin, late.end}};
  return {early, late};
}

}  // namespace

std::vector<ContextShare> share_attention(std::span<const AttentionShape> runs, int64_t length, int ranks) {
  int64_t heads = 0;
  for (const AttentionShape& run : runs) heads += run.heads;
  const int head_parts = count_head_parts(heads, ranks);
  std::vector<ContextShare> shares;
  for (int rank = 0; rank < ranks; ++rank) {
    const Range own = split(heads, head_parts, rank % head_parts);
    shares.push_back({.heads = locate_heads(runs, own),
                      .outputs = own.scaled(runs.front().head_size),
                      .queries = early_and_late(length, ranks / head_parts, rank / head_parts)});
  }
  return shares;
}

}  // namespace braid
