#include <braid/parallel/tensor/heads.h>

namespace braid {

std::vector<HeadRun> split_heads(int64_t heads, int64_t kv_heads, TensorSplit split) {
  const int64_t group = heads / kv_heads;
  Holders holders = Holders::one;
  for (int rank = 1; rank < split.size; ++rank) {
    if (TensorSplit{rank, split.size}.share(heads).begin % group != 0) holders = Holders::partial;
  }
  return runs_of_heads(split.share(heads), group, holders);
}

std::vector<HeadRun> runs_of_heads(Range queries, int64_t group, Holders holders) {
  std::vector<HeadRun> runs;
  for (Range rest = queries; !rest.empty(); rest.begin = runs.back().queries.end) {
    const bool starts_group = rest.begin % group == 0;
    const bool whole_groups = starts_group && rest.size() >= group;
    const int64_t end = whole_groups ? rest.end / group * group : std::min(rest.end, round_up(rest.begin + 1, group));
    runs.push_back({{rest.begin, end}, {rest.begin / group, ceil_div(end, group)}, holders, starts_group});
  }
  return runs;
}

}  // namespace braid
