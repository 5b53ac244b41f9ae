#pragma once

#include <vector>

#include <braid/parallel/tensor/split.h>

namespace braid {

/// Query heads and the KV heads that they read, as many for each: a case for one call of attention.
struct HeadRun {
  Range queries;
  Range keys;
  Holders holders;  ///< Of the KV heads.
  bool owner;       ///< Has the first query head that reads them.
};

/// A rank's share of the query heads. Where that begins or ends inside a KV head's group, those queries are a run of
/// their own, and the neighbour holds that KV head too. So there are one to three runs.
std::vector<HeadRun> split_heads(int64_t heads, int64_t kv_heads, TensorSplit split);
/// The same runs for any range of query heads, of which each `group` read one KV head.
std::vector<HeadRun> runs_of_heads(Range queries, int64_t group, Holders holders = Holders::one);

}  // namespace braid
