#include <cmath>

#include "core/check.h"
#include "kernels/attention_tiles.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/tile_kernels.h"

namespace braid::cuda {
namespace {

using attention_tiles::row_alignment;
constexpr int64_t tile_tokens = attention_tiles::tokens;

/// One call's matrices in the workspace, in the layout of tile_kernels.h.
class Tiles {
 public:
  Tiles(const Queue& queue, Blas& blas, const Qkv& inputs, const AttentionShape& shape, const AttentionMask& mask)
      : blas_(blas),
        shape_(shape),
        mask_(mask),
        group_(shape.heads / shape.kv_heads),
        matrices_(shape.batch * shape.kv_heads) {
    // A forward pass reserves for the backward pass too, so that the workspace does not grow twice.
    const int64_t bytes = attention_tiles::workspace_bytes(shape, mask, inputs.queries.dtype);
    const int64_t placed = lay_out(queue.workspace.reserve(bytes), inputs.queries.dtype);
    require(placed == bytes, "tiled attention takes {} bytes of a workspace of {}", placed, bytes);
    group_by_head(queue.stream, queries, inputs.queries, shape);
    group_by_head(queue.stream, keys, inputs.keys, shape);
    group_by_head(queue.stream, values, inputs.values, shape);
  }

  float scale() const { return 1 / std::sqrt(static_cast<float>(shape_.head_size)); }

  /// Calls `body` with each tile and its scores.
  template <class Body>
  void for_each(const Body& body) {
    attention_tiles::for_each(shape_, mask_, [&](const attention_tiles::Tile& place) {
      const auto cut = [&](Tensor storage) {
        return Tensor{storage.data, storage.dtype, count(place) * place.queries.size() * group_, place.keys.size(),
                      round_up(place.keys.size(), row_alignment)};
      };
      const ScoreTile tile{place, cut(room_.scores), cut(room_.weights), cut(room_.dweights), cut(room_.dscores)};
      multiply(tile, {batch(tile.scores, tile), own(queries, tile), seen(keys, tile).transpose(), {}, {}, scale()});
      body(tile);
    });
  }

  /// One of the tile's own matrices.
  Operand batch(Tensor stacked, const ScoreTile& tile) const {
    const int64_t rows = stacked.rows / count(tile);
    return {stacked.slice_rows({0, rows}), rows * stacked.stride};
  }
  /// The tile's rows of a matrix that is laid out as the queries, or as the keys.
  Operand own(Tensor stacked, const ScoreTile& tile) const { return part(stacked, tile, tile.queries.scaled(group_)); }
  Operand seen(Tensor stacked, const ScoreTile& tile) const { return part(stacked, tile, tile.keys); }

  void multiply(const ScoreTile& tile, Product product) {
    product.batches = count(tile);
    blas_.multiply(product);
  }

  Tensor queries, output, dqueries;  // `output` holds its gradient in the backward pass
  Tensor keys, values;
  Tensor dkeys, dvalues;  // fp32, since tiles add to them

 private:
  /// Of the tile's matrices.
  int64_t count(const attention_tiles::Tile& tile) const { return tile.sequences.size() * shape_.kv_heads; }

  Operand part(Tensor stacked, const ScoreTile& tile, Range rows) const {
    const int64_t each = stacked.rows / matrices_;
    return {stacked.slice_rows(rows.shifted(tile.sequences.begin * shape_.kv_heads * each)), each * stacked.stride};
  }

  /// Returns the bytes that it has used.
  int64_t lay_out(std::byte* memory, DType dtype) {
    int64_t bytes = 0;
    const auto place = [&](DType type, int64_t rows, int64_t columns) {
      const Tensor tensor = Tensor::matrix(memory + bytes, type, matrices_ * rows, columns);
      bytes += round_up(tensor.bytes(), Device::alignment);
      return tensor;
    };
    for (Tensor* tensor : {&queries, &output, &dqueries})
      *tensor = place(dtype, shape_.sequence * group_, shape_.head_size);
    const int64_t key_count = mask_.key_count(shape_);
    for (Tensor* tensor : {&keys, &values}) *tensor = place(dtype, key_count, shape_.head_size);
    for (Tensor* tensor : {&dkeys, &dvalues}) *tensor = place(DType::f32, key_count, shape_.head_size);

    const int64_t rows = std::min(tile_tokens, shape_.sequence) * group_;
    const int64_t columns = attention_tiles::most_keys(shape_, mask_);
    for (Tensor* tensor : {&room_.scores, &room_.dweights}) *tensor = place(DType::f32, rows, columns);
    for (Tensor* tensor : {&room_.weights, &room_.dscores}) *tensor = place(dtype, rows, columns);
    return bytes;
  }

  Blas& blas_;
  AttentionShape shape_;
  AttentionMask mask_;
  int64_t group_;
  int64_t matrices_;
  ScoreTile room_;  // for the largest tile
};

}  // namespace

void tiled_attention(const Queue& queue, Blas& blas, const AttentionTensors& tensors, const AttentionShape& shape,
                     const AttentionMask& mask) {
  if (tensors.output.empty()) return;
  Tiles tiles(queue, blas, tensors.inputs, shape, mask);
  tiles.for_each([&](const ScoreTile& tile) {
    causal_softmax(queue.stream, tile, tensors.log_sum_exp, shape, mask);
    tiles.multiply(tile,
                   {tiles.own(tiles.output, tile), tiles.batch(tile.weights, tile), tiles.seen(tiles.values, tile)});
  });
  group_by_token(queue.stream, tensors.output, tiles.output, shape);
}

void tiled_attention_gradient(const Queue& queue, Blas& blas, const Qkv& gradients, Tensor doutput,
                              const AttentionTensors& tensors, const AttentionShape& shape, const AttentionMask& mask) {
  if (doutput.empty()) return;
  Tiles tiles(queue, blas, tensors.inputs, shape, mask);
  group_by_head(queue.stream, tiles.output, doutput, shape);
  // The last queries come first, and assign the sums over the queries if they meet every key.
  const bool skips_keys = mask.window > 0 || !mask.host_positions.empty();
  if (skips_keys) {
    for (const Tensor& sum : {tiles.dkeys, tiles.dvalues})
      check(cudaMemsetAsync(sum.data, 0, sum.bytes(), queue.stream), "clear memory");
  }
  tiles.for_each([&](const ScoreTile& tile) {
    const Operand given = tiles.own(tiles.output, tile);
    tiles.multiply(tile, {tiles.batch(tile.dweights, tile), given, tiles.seen(tiles.values, tile).transpose()});
    causal_softmax_gradient(queue.stream, tile, tensors.log_sum_exp, shape, mask);

    const Operand dscores = tiles.batch(tile.dscores, tile);
    const bool adds = skips_keys || tile.queries.end < shape.sequence;
    const auto accumulate = [&](Tensor total, const Operand& left, const Operand& right, float scale) {
      const Operand result = tiles.seen(total, tile);
      tiles.multiply(tile, {result, left, right, adds ? result.matrix : Tensor{}, {}, scale});
    };
    accumulate(tiles.dvalues, tiles.batch(tile.weights, tile).transpose(), given, 1);
    accumulate(tiles.dkeys, dscores.transpose(), tiles.own(tiles.queries, tile), tiles.scale());
    tiles.multiply(tile,
                   {tiles.own(tiles.dqueries, tile), dscores, tiles.seen(tiles.keys, tile), {}, {}, tiles.scale()});
  });
  group_by_token(queue.stream, gradients.queries, tiles.dqueries, shape);
  group_by_token(queue.stream, gradients.keys, tiles.dkeys, shape);
  group_by_token(queue.stream, gradients.values, tiles.dvalues, shape);
}

}  // namespace braid::cuda
