#pragma once

#include <optional>

#include "models/nn/block.h"
#include "models/nn/rotary.h"

namespace braid {

/// QK-norm: an RMS norm over each head of the queries, and of the keys. Their gains are TensorSplit::headwise().
struct HeadNorms {
  Norm queries;
  Norm keys;
};

/// x + output(attention(rotary(head_norms(qkv(norm(x)))))), over this rank's heads.
struct AttentionParts {
  NormedProjection qkv;
  /// One for each HeadRun, whose queries, keys and values lie side by side in the projection. The batch and the
  /// sequence come from each pass.
  std::vector<AttentionShape> runs;
  std::optional<HeadNorms> head_norms;
  std::shared_ptr<RotaryTable> rotary;  ///< Null in a layer without RoPE.
  ResidualProjection output;
  int64_t context;     ///< ModelRecipe::context(), which sets the cost.
  int64_t window = 0;  ///< As in AttentionMask.
};

std::unique_ptr<Sublayer> make_sublayer(AttentionParts parts);

}  // namespace braid
