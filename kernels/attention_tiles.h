#pragma once

#include <braid/core/device.h>
#include "kernels/attention_mask.h"

/// The sizes of a GPU's tiled attention, for the device itself and for plans that are made without it.
namespace braid::attention_tiles {

inline constexpr int64_t tokens = 128;
inline constexpr int64_t row_alignment = 8;

/// The same queries of some sequences, and the keys that they meet in one batched product.
struct Tile {
  Range sequences;
  Range queries;  ///< Counted from the first query.
  Range keys;
};

/// Calls `body` with tiles that cover all that the mask shows, from the last queries to the first. Keys begin at a
/// multiple of `tokens`, so that products have few sizes, and sequences go together as far as they agree on that.
template <class Body>
void for_each(const AttentionShape& shape, const AttentionMask& mask, const Body& body) {
  for (int64_t index = ceil_div(shape.sequence, tokens) - 1; index >= 0; --index) {
    const Range queries{index * tokens, std::min((index + 1) * tokens, shape.sequence)};
    const auto first_key = [&](int64_t sequence) {
      return first_visible_key(shape, mask, sequence, queries.begin) / tokens * tokens;
    };
    for (Range sequences; sequences.end < shape.batch;) {
      sequences = {sequences.end, sequences.end + 1};
      while (sequences.end < shape.batch && first_key(sequences.end) == first_key(sequences.begin)) ++sequences.end;
      body(Tile{sequences, queries, {first_key(sequences.begin), mask.query_offset + queries.end}});
    }
  }
}

/// Room for a row of any tile's scores, wherever documents begin.
inline int64_t most_keys(const AttentionShape& shape, const AttentionMask& mask) {
  const int64_t keys = mask.key_count(shape);
  return round_up(mask.window > 0 ? std::min(keys, mask.window + 2 * tokens) : keys, row_alignment);
}

/// The workspace of a forward or backward pass.
inline int64_t workspace_bytes(const AttentionShape& shape, const AttentionMask& mask, DType dtype) {
  const auto block = [](int64_t count, DType type) { return round_up(count * size_of(type), Device::alignment); };
  const int64_t queries = shape.tokens() * shape.heads * shape.head_size;
  const int64_t keys = shape.batch * mask.key_count(shape) * shape.kv_heads * shape.head_size;
  const int64_t scores = shape.batch * shape.heads * std::min(tokens, shape.sequence) * most_keys(shape, mask);
  return 3 * block(queries, dtype) + 2 * (block(keys, dtype) + block(keys, DType::f32)) +
         2 * (block(scores, dtype) + block(scores, DType::f32));
}

}  // namespace braid::attention_tiles
