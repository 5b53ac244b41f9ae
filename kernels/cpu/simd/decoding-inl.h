#if defined(BRAID_CPU_DECODING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_DECODING_INL_H
#undef BRAID_CPU_DECODING_INL_H
#else
#define BRAID_CPU_DECODING_INL_H
#endif

#include "kernels/cpu/simd/arrays-inl.h"
#include "kernels/cpu/simd/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// One query against rows of keys and values. `scratch` has room for a float for each row and for each column.
template <class T>
void attend_to_rows(T* output, const T* query, Tensor keys, Tensor values, float scale, float* scratch) {
  float* weights = scratch;
  float* sums = scratch + keys.rows;
  float maximum = -infinity;
  for (int64_t row = 0; row < keys.rows; ++row) {
    const T* key = keys.row<T>(row);
    weights[row] = scale * sum_of(keys.columns, [=](Step at) { return at.read(query) * at.read(key); });
    maximum = std::max(maximum, weights[row]);
  }
  for_steps({0, keys.rows}, [=](Step at) { at.write(weights, exponential(at.read(weights) - all(maximum))); });
  const float reciprocal = 1 / sum_of(keys.rows, [=](Step at) { return at.read(weights); });

  std::fill_n(sums, values.columns, 0.0F);
  for (int64_t row = 0; row < values.rows; ++row) {
    for_steps({0, values.columns}, [=, value = values.row<T>(row), weight = all(weights[row])](Step at) {
      at.write(sums, hn::MulAdd(weight, at.read(value), at.read(sums)));
    });
  }
  for_steps({0, values.columns}, [=](Step at) { at.write(output, at.read(sums) * all(reciprocal)); });
}

inline void cached_attention(Workers& workers, Tensor output, Tensor cache, Tensor qkv, const AttentionShape& shape) {
  const int64_t past = cache.rows - shape.sequence;
  convert_rows(workers, cache.slice_rows({past, cache.rows}),
               qkv.slice_columns({shape.keys().begin, shape.values().end}), Write::assign);
  const int64_t room = cache.rows + shape.head_size;
  float* scratch = workers.scratch(workers.threads() * room);
  with_type(qkv.dtype, [&]<class T>(T) {
    workers.share(shape.heads * shape.sequence, cache.rows * shape.head_size, [&](Range items, int worker) {
      for (int64_t item = items.begin; item < items.end; ++item) {
        const int64_t head = item / shape.sequence;
        const int64_t token = item % shape.sequence;
        const Tensor seen = cache.slice_rows({0, past + token + 1});
        const Range keys = Range{0, shape.head_size}.shifted(head / (shape.heads / shape.kv_heads) * shape.head_size);
        attend_to_rows(output.row<T>(token) + head * shape.head_size, qkv.row<T>(token) + head * shape.head_size,
                       seen.slice_columns(keys), seen.slice_columns(keys.shifted(shape.keys().size())),
                       score_scale(shape), scratch + worker * room);
      }
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
