#pragma once

#include "kernels/attention_tiles.h"
#include "kernels/cuda/workspace.h"

namespace braid::cuda {

// Tiled attention works on a matrix for each sequence and KV head. The queries' matrix has a row for each token and
// head of that KV head's group, token after token. So one batched product serves all heads, and the product that gives
// a key's gradient also sums over the group.

/// Copies `by_token`, [tokens, kv_heads width] as a slice of columns, to `by_head`, [kv_heads tokens, width]. It serves
/// queries and keys alike, since it takes the length of a sequence from the rows of `by_token`.
void group_by_head(cudaStream_t stream, Tensor by_head, Tensor by_token, const AttentionShape& shape);
/// The way back. `by_head` may be fp32 whatever the other's type.
void group_by_token(cudaStream_t stream, Tensor by_token, Tensor by_head, const AttentionShape& shape);

/// A tile's matrices. Each is [sequences kv_heads queries group, keys], with one stride.
struct ScoreTile : attention_tiles::Tile {
  Tensor scores;    ///< fp32
  Tensor weights;   ///< Their softmax, and zero where the mask hides the key.
  Tensor dweights;  ///< fp32
  Tensor dscores;
};

/// Assigns the tile's weights, and its part of log_sum_exp.
void causal_softmax(cudaStream_t stream, const ScoreTile& tile, Tensor log_sum_exp, const AttentionShape& shape,
                    const AttentionMask& mask);
/// Assigns its weights and dscores.
void causal_softmax_gradient(cudaStream_t stream, const ScoreTile& tile, Tensor log_sum_exp,
                             const AttentionShape& shape, const AttentionMask& mask);

}  // namespace braid::cuda
