#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <variant>

#include "kernels/attention_fusion.h"
#include "kernels/cuda/runtime.h"

// All that fused attention asks of cuDNN. cudnn.cpp has the library behind it, and the emulated GPU a stand-in.

namespace braid::cuda {

/// What a graph is built for. Its tensors are bf16, with a row for each token and the heads side by side in it.
///
/// In a dense batch, every sequence has `queries` and `keys` rows, and the statistics are [batch heads, queries] fp32.
/// In a ragged one those are only bounds, and the statistics are [tokens, heads]. Arrays on the device then give each
/// sequence's lengths, [batch] int32, and the element at which it begins in each tensor, [batch + 1] int64.
struct GraphLayout {
  int64_t batch = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;

  // A gradient has the stride, and the offsets, of its tensor.
  int64_t query_stride = 0;
  int64_t key_stride = 0;
  int64_t value_stride = 0;
  int64_t output_stride = 0;

  int64_t window = 0;         ///< As in AttentionMask.
  bool bottom_right = false;  ///< A sequence's last query stands at its last key, rather than the first at the first.
  int64_t total_queries = 0;  ///< A bound on the sum of a ragged batch's lengths, and 0 for a dense one.
  int64_t total_keys = 0;

  bool ragged() const { return total_queries > 0; }
  auto operator<=>(const GraphLayout&) const = default;
};

/// A graph's tensors. Each must be aligned to 16 bytes.
enum class Port : std::uint8_t {
  queries = 1,
  keys,
  values,
  output,
  statistics,
  // Only in the backward pass:
  dqueries,
  dkeys,
  dvalues,
  doutput,
  // Only for a ragged batch:
  query_lengths,
  key_lengths,
  query_offsets,
  key_offsets,
  value_offsets,
  output_offsets,
  statistics_offsets,
};

using PortAddresses = std::unordered_map<Port, void*>;

/// One pass, compiled for one layout.
class FusedGraph {
 public:
  virtual ~FusedGraph() = default;

  virtual int64_t workspace_bytes() const = 0;
  virtual void run(const PortAddresses& addresses, std::byte* workspace) const = 0;
};

class FusedLibrary {
 public:
  virtual ~FusedLibrary() = default;

  virtual attention_fusion::Platform platform() const = 0;
  /// A graph, which must not outlive the library, or the reason why there is none.
  virtual std::variant<std::unique_ptr<FusedGraph>, std::string> build(const GraphLayout& layout, bool backward) = 0;
};

/// For the current device, whose compute capability is given. From cudnn.cpp, or null from without_cudnn.cpp: the build
/// chooses.
std::unique_ptr<FusedLibrary> open_fused_library(cudaStream_t stream, int capability);

}  // namespace braid::cuda
