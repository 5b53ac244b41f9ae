#if defined(BRAID_CPU_ATTENTION_GRADIENT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_ATTENTION_GRADIENT_INL_H
#undef BRAID_CPU_ATTENTION_GRADIENT_INL_H
#else
#define BRAID_CPU_ATTENTION_GRADIENT_INL_H
#endif

#include "kernels/cpu/simd/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// Recomputes each tile's weights P from the saved log-sum-exp. With dS = P (dO Vᵀ - rowsum(dO O)):
/// dV = Pᵀ dO, dK = dSᵀ Q and dQ = dS K. One worker takes a KV head with all its query heads, so none shares a sum.
class AttentionBackward {
 public:
  AttentionBackward(TileLayout& layout, const AttentionShape& shape, const AttentionMask& mask,
                    const AttentionTensors& tensors, const Qkv& gradients, Tensor doutput)
      : shape_(shape), mask_(mask), tensors_(tensors), gradients_(gradients), doutput_(doutput) {
    for (Tile* tile : {&keys_, &values_, &dkeys_, &dvalues_})
      *tile = layout.take(mask.key_count(shape), shape.head_size);
    for (Tile* tile : {&queries_, &dqueries_, &doutputs_}) *tile = layout.take(side, shape.head_size);
    // The extra columns keep the rows from falling into the same few cache sets.
    for (Tile* tile : {&queries_transposed_, &doutputs_transposed_}) *tile = layout.take(queries_.stride, side + 16);
    for (Tile* tile : {&weights_, &dscores_}) *tile = layout.take(side, side + 16);
  }

  /// `item` counts the KV heads of all sequences.
  void run(int64_t item) {
    const Range keys{0, mask_.key_count(shape_)};
    const Head shared{shape_, mask_, item / shape_.kv_heads, item % shape_.kv_heads};
    read_tile(keys_, shared.of_keys(tensors_.inputs.keys, keys));
    read_tile(values_, shared.of_keys(tensors_.inputs.values, keys));
    std::fill(dkeys_.data, dkeys_.row(keys.end), 0.0F);
    std::fill(dvalues_.data, dvalues_.row(keys.end), 0.0F);

    const MaskStart earliest(shared);
    const Range heads = Range{shared.index, shared.index + 1}.scaled(shape_.heads / shape_.kv_heads);
    for (int64_t index = heads.begin; index < heads.end; ++index) {
      const Head head{shape_, mask_, shared.sequence, index};
      for (int64_t first = mask_.query_offset; first < keys.end; first += side) {
        const Range queries = keys.intersect({first, first + side});
        read_queries(head, queries);
        // Tiles of keys line up with those of the queries, so that only the last one holds the diagonal.
        const int64_t start = first - round_up(first - earliest.start(first), side);
        for (int64_t key = start; key < queries.end; key += side) {
          accumulate(queries, keys.intersect({key, key + side}), earliest, key > start ? Write::add : Write::assign);
        }
        write_tile(head.of_queries(gradients_.queries, queries), dqueries_, score_scale(shape_));
      }
    }
    write_tile(shared.of_keys(gradients_.keys, keys), dkeys_);
    write_tile(shared.of_keys(gradients_.values, keys), dvalues_);
  }

 private:
  static constexpr int64_t side = 64;  // of a tile of scores
  static_assert(side % strip == 0);

  void read_queries(const Head& head, Range queries) {
    read_tile(queries_, head.of_queries(tensors_.inputs.queries, queries), score_scale(shape_));
    read_tile(doutputs_, head.of_queries(doutput_, queries));
    transpose(queries_transposed_, queries_, queries.size());
    transpose(doutputs_transposed_, doutputs_, queries.size());

    const Tile outputs = dqueries_;  // free until the first product assigns it
    read_tile(outputs, head.of_queries(tensors_.output, queries));
    for (int64_t query = 0; query < queries.size(); ++query) {
      log_sum_exp_[query] = head.log_sum_exp(tensors_.log_sum_exp, queries.begin + query);
      overlaps_[query] =
          sum_of(outputs.stride, [&](Step at) { return at.read(outputs.row(query)) * at.read(doutputs_.row(query)); });
    }
  }

  /// Adds one tile's share to all three gradients. `write` is for the queries'.
  void accumulate(Range queries, Range keys, const MaskStart& earliest, Write write) {
    const int64_t width = keys_.stride;
    for (int64_t column = 0; column < queries.size(); column += strip) {
      const Range mine = queries.intersect(Range{column, column + strip}.shifted(queries.begin));
      const Range visible = keys.intersect({0, mine.end});
      score_strip(weights_.from(0, column), keys_, visible, queries_transposed_.from(0, column), mine.begin,
                  shape_.head_size);
      earliest.hide_earlier(weights_.from(0, column), visible, mine);
      multiply_tiles(dscores_.from(0, column), values_.from(keys.begin), doutputs_transposed_.from(0, column),
                     {visible.size(), strip, shape_.head_size}, Write::assign);
      differentiate_softmax(visible.size(), column);
      multiply_tiles<true>(dqueries_.from(column), dscores_.from(0, column), keys_.from(keys.begin),
                           {mine.size(), width, visible.size()}, write);
    }
    // On the diagonal, a band of keys has weights only from its own strip of queries onward.
    const int64_t band = keys == queries ? strip : side;
    for (int64_t row = 0; row < keys.size(); row += band) {
      const TileShape shape{std::min(band, keys.size() - row), width, queries.size() - row};
      multiply_tiles(dvalues_.from(keys.begin + row), weights_.from(row, row), doutputs_.from(row), shape, Write::add);
      multiply_tiles(dkeys_.from(keys.begin + row), dscores_.from(row, row), queries_.from(row), shape, Write::add);
    }
  }

  /// For one strip: turns scores into weights, and the weights' gradient into the scores'.
  void differentiate_softmax(int64_t keys, int64_t first_column) {
    for (int64_t column = first_column; column < first_column + strip; column += lanes) {
      const Tile weights = weights_.from(0, column);
      const Tile dscores = dscores_.from(0, column);
      const Vector log_sum_exp = load(log_sum_exp_ + column);
      const Vector overlap = load(overlaps_ + column);
      for (int64_t key = 0; key < keys; ++key) {
        const Vector weight = exponential(load(weights.row(key)) - log_sum_exp);
        store(weights.row(key), weight);
        store(dscores.row(key), weight * (load(dscores.row(key)) - overlap));
      }
    }
  }

  const AttentionShape& shape_;
  const AttentionMask& mask_;
  const AttentionTensors& tensors_;
  Qkv gradients_;
  Tensor doutput_;
  Tile keys_, values_, dkeys_, dvalues_;  // the whole sequence of one KV head
  Tile queries_, dqueries_, doutputs_;    // one tile of one head; the queries are scaled
  Tile queries_transposed_, doutputs_transposed_;
  Tile weights_, dscores_;
  float log_sum_exp_[side] = {}, overlaps_[side] = {};  // for each query of the tile
};

inline void attention_gradient(Workers& workers, const Qkv& gradients, Tensor doutput, const AttentionTensors& tensors,
                               const AttentionShape& shape, const AttentionMask& mask) {
  share_passes<AttentionBackward>(workers, shape.batch * shape.kv_heads, shape, mask, tensors, gradients, doutput);
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
