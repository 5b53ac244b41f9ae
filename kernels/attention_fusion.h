#pragma once

#include <optional>
#include <string_view>

#include <braid/kernels/operators.h>

/// Where cuDNN's fused attention serves, for the device itself and for plans that are made without it.
namespace braid::attention_fusion {

/// A ragged batch's rows are declared as a multiple of this, so that cuDNN's workspace has room for whole tiles.
inline constexpr int64_t ragged_rows = 128;

/// The library and the card. The defaults stand for a recent cuDNN on an H100.
struct Platform {
  int64_t version = 91900;  ///< As cudnnGetVersion() gives it.
  int capability = 90;      ///< 90 for sm_90.
};

/// Why these calls are not fused, as far as that is known without asking cuDNN, which may have further reasons.
inline std::optional<std::string_view> obstacle(const Platform& platform, const AttentionUse& use, DType dtype) {
  const auto& [shape, query_offset, window, documents] = use;
  const int generation = platform.capability / 10;
  if (dtype != DType::bf16) return "cuDNN takes only bf16";
  if (platform.version == 91000 || platform.version == 91001)
    return "cuDNN 9.10.0 and 9.10.1 have faults in 16-bit attention, which 9.10.2 corrects";
  if (shape.head_size % 8 != 0) return "cuDNN needs a head size that is a multiple of 8";
  if (shape.head_size > (generation == 9 ? 256 : 128)) return "cuDNN takes heads of up to 128, or 256 on sm_90";
  if (shape.sequence < 2) return "cuDNN has no backward pass for a single query";
  if (window > 0 && platform.version < 90200) return "cuDNN has windows only from 9.2 on";
  if (query_offset > 0 && platform.version < 90600) return "cuDNN continues a sequence only from 9.6 on";
  if (query_offset > 0 && shape.batch > 1) return "cuDNN continues only one sequence at a time";
  if (!documents) {
    // Its front end puts a float for each of them in the workspace, and does not align what follows.
    if (shape.tokens() * shape.heads % 4 != 0) return "cuDNN needs tokens × heads to be a multiple of 4";
    return std::nullopt;
  }
  if (platform.version < 90600) return "cuDNN takes documents only from 9.6 on";
  // Otherwise its backward pass takes memory as if every document were as long as the longest.
  if (generation != 9 && generation != 10) return "cuDNN packs documents only on sm_90 and sm_100";
  if (shape.head_size % 16 != 0) return "cuDNN packs documents only for a head size that is a multiple of 16";
  return std::nullopt;
}

/// An estimate of the backward pass's workspace, from cuDNN's front end. In fp32, it holds the queries' gradient, a sum
/// for each query, and the gradients of the keys and values for each query head. With documents, the first has the
/// queries' own stride, and the keys, the values, their gradients and the statistics are there too.
inline int64_t workspace_bytes(const AttentionUse& use, int64_t query_stride) {
  const AttentionShape& shape = use.shape;
  const int64_t rows = use.documents ? ragged_rows : 1;
  const int64_t queries = round_up(shape.tokens(), rows);
  const int64_t keys = round_up(shape.batch * (use.query_offset + shape.sequence), rows);
  const int64_t width = shape.queries().size();
  const int64_t floats = queries * ((use.documents ? query_stride + shape.heads : width) + shape.heads) +
                         (shape.heads > shape.kv_heads ? 2 * keys * width : 0);
  return floats * size_of(DType::f32) + (use.documents ? 4 * keys * shape.keys().size() * size_of(DType::bf16) : 0);
}

}  // namespace braid::attention_fusion
