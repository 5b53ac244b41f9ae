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
  std::shared_ptr<RotaryTable> rotary;  ///< Null with learned positions.
  RowLinear output;
  int64_t context;  ///< The sequence length times the width of all ranks' queries, which sets the cost.
};

std::unique_ptr<Sublayer> make_sublayer(AttentionParts parts);

}  // namespace braid
