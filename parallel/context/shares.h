#pragma once

// Context parallelism gives each rank of a group one part of every sequence, which is all that a layer needs unless it
// is attention. For that the ranks trade: each gets some heads for all tokens (Ulysses: Jacobs et al., 2023). With more
// ranks than heads, those that have the same heads divide the queries, and each gets all the keys and values that its
// queries see. A rank then takes one early run of queries and one late, so that all have the same causal work.

#include <span>
#include <vector>

#include <braid/kernels/operators.h>

namespace braid {

/// The attention that one context rank computes.
struct ContextShare {
  /// Heads for one call of the operator, with their columns in the fused projection.
  struct Heads {
    AttentionShape shape;  ///< Without a batch or a sequence.
    Range queries;
    Range keys;
    Range values;
  };

  std::vector<Heads> heads;
  Range outputs;               ///< The columns of those heads in attention's output.
  std::vector<Range> queries;  ///< One or two runs of each sequence's tokens, in order.

  Range keys() const { return {0, queries.back().end}; }
};

/// The share of each of `ranks`, for sequences of `length` tokens, which is at least `ranks`. `runs` are the heads of
/// one tensor rank, whose queries, keys and values lie side by side in its projection.
std::vector<ContextShare> share_attention(std::span<const AttentionShape> runs, int64_t length, int ranks);

}  // namespace braid
