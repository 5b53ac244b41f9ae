#pragma once

#include <span>

#include "kernels/attention_mask.h"
#include "kernels/cuda/attention/fused_graph.h"

namespace braid::cuda {

// What goes before and after a fused graph.

/// Assigns the lengths and offsets among `ports`, for documents that follow each other without gaps. The rest of the
/// layout's batch is empty.
void describe_documents(cudaStream_t stream, const PortAddresses& ports, const GraphLayout& layout,
                        std::span<const DocumentSpan> documents);

/// Copies log_sum_exp, [batch heads, sequence], to a ragged batch's statistics, [tokens, heads], and back.
void statistics_by_token(cudaStream_t stream, Tensor by_token, Tensor by_head);
void statistics_by_head(cudaStream_t stream, Tensor by_head, Tensor by_token);

/// Assigns zeros to a matrix that may be a slice of columns.
void clear_rows(cudaStream_t stream, Tensor matrix);

}  // namespace braid::cuda
