#if defined(BRAID_CPU_EMBEDDING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_EMBEDDING_INL_H
#undef BRAID_CPU_EMBEDDING_INL_H
#else
#define BRAID_CPU_EMBEDDING_INL_H
#endif

#include "kernels/cpu/simd/arrays-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

inline void embedding(const Workers& workers, Tensor y, Tensor ids, Tensor table, int64_t first_id, Write write) {
  for_rows(workers, y, [&]<class T>(T, int64_t token) {
    const int64_t row = ids.row<int32_t>()[token] - first_id;
    if (Range{0, table.rows}.contains(row)) {
      convert_run(y.row<T>(token), table.row<T>(row), {0, y.columns}, write);
    } else if (write == Write::assign) {
      std::fill_n(y.row<T>(token), y.columns, T{});
    }
  });
}

inline void embedding_gradient(const Workers& workers, Tensor dtable, Tensor ids, Tensor dy, int64_t first_id) {
  for_columns(workers, dy, [&]<class T>(T, Range columns) {
    for (int64_t token = 0; token < dy.rows; ++token) {
      const int64_t row = ids.row<int32_t>()[token] - first_id;
      if (!Range{0, dtable.rows}.contains(row)) continue;
      convert_run(dtable.row<float>(row), dy.row<T>(token), columns, Write::add);
    }
  });
}

inline void rotate(const Workers& workers, Tensor x, Tensor positions, Tensor table, bool inverse,
                   const RotaryOptions& options) {
  const int64_t half = table.columns / 2;
  const int64_t head_size = options.head_size > 0 ? options.head_size : table.columns;
  for_rows(workers, x, [&]<class T>(T, int64_t token) {
    const int64_t position = positions.row<int32_t>()[token];
    const bool far = position >= table.rows;
    const float* angles = far ? options.fine.row<float>(position % options.fine.rows) : table.row<float>(position);
    const float* more = far ? options.coarse.row<float>(position / options.fine.rows) : nullptr;
    const Vector direction = all(inverse ? -1 : 1);
    for (int64_t column = 0; column < x.columns; column += head_size) {
      T* head = x.row<T>(token) + column;
      for_steps({0, half}, [=](Step at) {
        Vector cosine = at.read(angles);
        Vector sine = at.read(angles + half);
        if (more) {
          const Vector cosine_of_sum = hn::NegMulAdd(sine, at.read(more + half), cosine * at.read(more));
          sine = hn::MulAdd(cosine, at.read(more + half), sine * at.read(more));
          cosine = cosine_of_sum;
        }
        sine = direction * sine;
        const Vector first = at.read(head);
        const Vector second = at.read(head + half);
        at.write(head, hn::NegMulAdd(second, sine, first * cosine));
        at.write(head + half, hn::MulAdd(first, sine, second * cosine));
      });
    }
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
