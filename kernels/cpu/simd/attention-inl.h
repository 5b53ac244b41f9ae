#if defined(BRAID_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_ATTENTION_INL_H
#undef BRAID_CPU_ATTENTION_INL_H
#else
#define BRAID_CPU_ATTENTION_INL_H
#endif

#include <cmath>

#include "kernels/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

// Flash attention (Dao et al., 2022). A tile of scores has a row for each key and a column for each query, so each
// lane follows one query and the softmax needs no sums across lanes. Queries go by strips, and a strip reads no key
// beyond its last query, or before its first document. Queries and keys are both numbered by their place among the
// sequence's keys, so the first query is number AttentionMask::query_offset.

/// One head of one sequence.
struct Head {
  const AttentionShape& shape;
  const AttentionMask& mask;
  int64_t sequence;
  int64_t index;

  /// Its block of a tensor that has a row for each query, or for each key.
  Tensor of_queries(Tensor tensor, Range queries) const {
    return block(tensor, queries.shifted(sequence * shape.sequence - mask.query_offset));
  }
  Tensor of_keys(Tensor tensor, Range keys) const {
    return block(tensor, keys.shifted(sequence * mask.key_count(shape)));
  }
  Tensor block(Tensor tensor, Range rows) const {
    return tensor.slice_rows(rows).slice_columns(Range{index, index + 1}.scaled(shape.head_size));
  }
  float& log_sum_exp(Tensor all, int64_t query) const {
    return all.row<float>(sequence * shape.heads + index)[query - mask.query_offset];
  }
};

inline float score_scale(const AttentionShape& shape) { return 1 / std::sqrt(static_cast<double>(shape.head_size)); }

/// The earliest keys that the mask shows to one sequence's queries.
class MaskStart {
 public:
  explicit MaskStart(const Head& head)
      : offset_(head.mask.query_offset),
        window_(head.mask.window),
        positions_(head.mask.positions.empty()
                       ? nullptr
                       : head.mask.positions.row<int32_t>() + head.sequence * head.shape.sequence) {}

  /// The first key that a query sees. It never falls from one query to the next.
  int64_t start(int64_t query) const {
    const int64_t document = positions_ ? query - positions_[query - offset_] : 0;
    return std::max<int64_t>({0, document, window_ > 0 ? query + 1 - window_ : 0});
  }

  /// Assigns -infinity to the scores of keys before that.
  void hide_earlier(Tile scores, Range keys, Range queries) const {
    for (int64_t query = queries.end - 1; query >= queries.begin && start(query) > keys.begin; --query) {
      for (int64_t key = keys.begin; key < std::min(keys.end, start(query)); ++key) {
        scores.row(key - keys.begin)[query - queries.begin] = -infinity;
      }
    }
  }

 private:
  int64_t offset_;
  int64_t window_;
  const int32_t* positions_;
};

/// scores = keys queriesᵀ for the strip that begins at `first_query`, and -infinity where a key lies ahead.
inline void score_strip(Tile scores, Tile all_keys, Range keys, Tile queries_transposed, int64_t first_query,
                        int64_t head_size) {
  multiply_tiles(scores, all_keys.from(keys.begin), queries_transposed, {keys.size(), strip, head_size}, Write::assign);
  for (int64_t key = std::max(keys.begin, first_query + 1); key < keys.end; ++key) {
    for (int64_t column = 0; column < strip; column += lanes) {
      float* row = scores.row(key - keys.begin) + column;
      const auto ahead = hn::Iota(Floats(), column) < all(key - first_query);
      store(row, hn::IfThenElse(ahead, all(-infinity), load(row)));
    }
  }
}

/// Gives each worker a `Pass` with scratch of its own, and calls `run(item)` on it for its share of the items.
template <class Pass, class... Arguments>
void share_passes(Workers& workers, int64_t items, const AttentionShape& shape, const AttentionMask& mask,
                  const Arguments&... arguments) {
  TileLayout measured;
  const Pass rehearsal(measured, shape, mask, arguments...);
  float* scratch = workers.scratch(std::min<int64_t>(workers.threads(), items) * measured.size());
  workers.share(items, shape.sequence * mask.key_count(shape) * shape.head_size / 8, [&](Range mine, int worker) {
    TileLayout layout(scratch + worker * measured.size());
    Pass pass(layout, shape, mask, arguments...);
    for (int64_t item = mine.begin; item < mine.end; ++item) pass.run(item);
  });
}

class AttentionForward {
 public:
  AttentionForward(TileLayout& layout, const AttentionShape& shape, const AttentionMask& mask,
                   const AttentionTensors& tensors)
      : shape_(shape),
        mask_(mask),
        tensors_(tensors),
        keys_(layout.take(mask.key_count(shape), shape.head_size)),
        values_(layout.take(mask.key_count(shape), shape.head_size)),
        queries_(layout.take(strip, shape.head_size)),
        queries_transposed_(layout.take(queries_.stride, strip)),
        scores_(layout.take(key_tile, strip)),
        output_(layout.take(strip, shape.head_size)) {}

  /// `item` counts the query heads of all sequences.
  void run(int64_t item) {
    const Range keys{0, mask_.key_count(shape_)};
    const Head head{shape_, mask_, item / shape_.heads, item % shape_.heads};
    if (const int64_t group = item / (shape_.heads / shape_.kv_heads); group != loaded_group_) {
      const Head shared{shape_, mask_, head.sequence, group % shape_.kv_heads};
      read_tile(keys_, shared.of_keys(tensors_.inputs.keys, keys));
      read_tile(values_, shared.of_keys(tensors_.inputs.values, keys));
      loaded_group_ = group;
    }
    for (int64_t first = mask_.query_offset; first < keys.end; first += strip) {
      attend(head, keys.intersect({first, first + strip}));
    }
  }

 private:
  static constexpr int64_t key_tile = 96;

  void attend(const Head& head, Range queries) {
    read_tile(queries_, head.of_queries(tensors_.inputs.queries, queries), score_scale(shape_));
    transpose(queries_transposed_, queries_, queries.size());
    std::fill_n(maxima_, strip, std::numeric_limits<float>::lowest());  // finite, since a tile may hide all its keys
    std::fill_n(sums_, strip, 0.0F);
    const MaskStart earliest(head);
    const int64_t start = earliest.start(queries.begin);
    for (int64_t first = start; first < queries.end; first += key_tile) {
      const Range keys{first, std::min(first + key_tile, queries.end)};
      score_strip(scores_, keys_, keys, queries_transposed_, queries.begin, shape_.head_size);
      earliest.hide_earlier(scores_, keys, queries);
      exponentiate(keys.size());
      if (first > start) rescale_output(queries.size());
      multiply_tiles<true>(output_, scores_, values_.from(first), {queries.size(), output_.stride, keys.size()},
                           first > start ? Write::add : Write::assign);
    }
    for (int64_t query = 0; query < queries.size(); ++query) {
      factors_[query] = 1 / sums_[query];
      head.log_sum_exp(tensors_.log_sum_exp, queries.begin + query) = maxima_[query] + std::log(sums_[query]);
    }
    rescale_output(queries.size());
    write_tile(head.of_queries(tensors_.output, queries), output_);
  }

  /// Turns scores into weights relative to the new maxima, and leaves the factors that bring older weights to those.
  void exponentiate(int64_t keys) {
    const Tile scores = scores_;
    for (int64_t column = 0; column < strip; column += lanes) {
      const Vector previous = load(maxima_ + column);
      Vector maximum = previous;
      for (int64_t key = 0; key < keys; ++key) maximum = hn::Max(maximum, load(scores.row(key) + column));
      Vector sum = all(0);
      for (int64_t key = 0; key < keys; ++key) {
        const Vector weight = exponential(load(scores.row(key) + column) - maximum);
        store(scores.row(key) + column, weight);
        sum = sum + weight;
      }
      const Vector factor = exponential(previous - maximum);
      store(factors_ + column, factor);
      store(maxima_ + column, maximum);
      store(sums_ + column, hn::MulAdd(load(sums_ + column), factor, sum));
    }
  }

  void rescale_output(int64_t queries) {
    for (int64_t query = 0; query < queries; ++query) {
      for_steps({0, output_.stride}, [row = output_.row(query), factor = all(factors_[query])](Step at) {
        at.write(row, at.read(row) * factor);
      });
    }
  }

  const AttentionShape& shape_;
  const AttentionMask& mask_;
  const AttentionTensors& tensors_;
  int64_t loaded_group_ = -1;
  Tile keys_, values_;                 // the whole sequence of one KV head
  Tile queries_, queries_transposed_;  // one strip, scaled
  Tile scores_, output_;
  float maxima_[strip], sums_[strip], factors_[strip];  // for each query of the strip
};

inline void attention(Workers& workers, const AttentionTensors& tensors, const AttentionShape& shape,
                      const AttentionMask& mask) {
  share_passes<AttentionForward>(workers, shape.batch * shape.heads, shape, mask, tensors);
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
