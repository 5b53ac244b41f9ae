#pragma once

#include <algorithm>

#include <braid/core/device.h>
#include <braid/kernels/operators.h>

/// The sizes of a GPU's tiled attention, for the device itself and for plans that are made without it.
namespace braid::attention_tiles {

inline constexpr int64_t tokens = 128;
inline constexpr int64_t row_alignment = 8;

/// The workspace of a forward or backward pass. cuDNN's is smaller: it keeps the queries' gradient in fp32 and those of
/// the keys and values for each query head, but no scores.
inline int64_t workspace_bytes(const AttentionShape& shape, const AttentionMask& mask, DType dtype) {
  const auto block = [](int64_t count, DType type) { return round_up(count * size_of(type), Device::alignment); };
  const int64_t queries = shape.tokens() * shape.heads * shape.head_size;
  const int64_t keys = shape.batch * mask.key_count(shape) * shape.kv_heads * shape.head_size;
  const int64_t scores =
      shape.batch * shape.heads * std::min(tokens, shape.sequence) * round_up(mask.key_count(shape), row_alignment);
  return 3 * block(queries, dtype) + 2 * (block(keys, dtype) + block(keys, DType::f32)) +
         2 * (block(scores, dtype) + block(scores, DType::f32));
}

}  // namespace braid::attention_tiles
