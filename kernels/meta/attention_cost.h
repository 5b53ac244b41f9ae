#pragma once

#include <braid/kernels/operators.h>
#include "kernels/meta/trace.h"

namespace braid::meta {

/// What one call of attention costs beside reading its inputs and writing its outputs.
struct AttentionCost {
  Record::Work work = Record::Work::attention;
  int64_t flops = 0;
  int64_t bytes = 0;  ///< Moved to and from the workspace.
  int64_t launches = 1;
  int64_t workspace_bytes = 0;  ///< Of a GPU.
};

/// By the method that `device` would take, and for the keys that the mask shows. Documents are those of
/// AttentionMask::host_positions. A rehearsal reads no data, so there each sequence is one, which is the most that
/// packed documents can cost.
AttentionCost attention_cost(const AttentionDevice& device, const AttentionTensors& tensors,
                             const AttentionShape& shape, const AttentionMask& mask, bool backward);

}  // namespace braid::meta
