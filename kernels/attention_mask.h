#pragma once

#include <algorithm>
#include <vector>

#include <braid/kernels/operators.h>

// What the host can tell of a mask before a device computes anything. Where AttentionMask::host_positions is absent,
// each sequence counts as one document, so that these never leave out a key that is visible.

namespace braid {

/// The first key that a query sees. The query counts from its sequence's first query, and the key from its first key.
inline int64_t first_visible_key(const AttentionShape& shape, const AttentionMask& mask, int64_t sequence,
                                 int64_t query) {
  const int64_t own = mask.query_offset + query;
  const int64_t document =
      mask.host_positions.empty() ? 0 : own - mask.host_positions[sequence * shape.sequence + query];
  return std::max<int64_t>({0, document, mask.window > 0 ? own + 1 - mask.window : 0});
}

/// One document's part in a call of attention. It has more keys than queries if it began before the first query.
struct DocumentSpan {
  int64_t queries = 0;
  int64_t keys = 0;  ///< From the first that its first query sees.
};

/// Those of all sequences, in order. It reads only the last position of each.
inline std::vector<DocumentSpan> document_spans(const AttentionShape& shape, const AttentionMask& mask) {
  std::vector<DocumentSpan> spans;
  for (int64_t sequence = shape.batch - 1; sequence >= 0; --sequence) {
    for (int64_t end = shape.sequence; end > 0; end -= spans.back().queries) {
      const int64_t position =
          mask.host_positions.empty() ? end : mask.host_positions[sequence * shape.sequence + end - 1];
      const int64_t queries = std::clamp<int64_t>(position + 1, 1, end);
      const int64_t earlier = queries < end ? 0 : mask.query_offset - first_visible_key(shape, mask, sequence, 0);
      spans.push_back({queries, earlier + queries});
    }
  }
  std::ranges::reverse(spans);
  return spans;
}

/// The pairs of a query and a key that it sees, in all sequences, for one head.
inline int64_t visible_pairs(const AttentionShape& shape, const AttentionMask& mask) {
  const auto of_first = [&](int64_t tokens) {
    const int64_t growing = mask.window > 0 ? std::min(tokens, mask.window) : tokens;
    return growing * (growing + 1) / 2 + (tokens - growing) * mask.window;
  };
  int64_t pairs = 0;
  for (const auto& [queries, keys] : document_spans(shape, mask)) pairs += of_first(keys) - of_first(keys - queries);
  return pairs;
}

}  // namespace braid
