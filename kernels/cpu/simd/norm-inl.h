#if defined(BRAID_CPU_NORM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_NORM_INL_H
#undef BRAID_CPU_NORM_INL_H
#else
#define BRAID_CPU_NORM_INL_H
#endif

#include <cmath>

#include "kernels/cpu/simd/arrays-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

inline void norm(const Workers& workers, Tensor y, Tensor statistics, Tensor x, const NormWeights& weights) {
  const bool centred = weights.kind == NormKind::layer;
  const int64_t width = x.columns;
  for_rows(workers, x, [&]<class T>(T, int64_t token) {
    const T* input = x.row<T>(token);
    const T* gain = weights.gain.row<T>();
    const T* bias = weights.bias.row<T>();
    const float offset = weights.gain_offset;
    T* output = y.row<T>(token);

    const float mean = centred ? sum_of(width, [=](Step at) { return at.read(input); }) / width : 0;
    const double squares = sum_of(width, [=](Step at) {
      const Vector deviation = at.read(input) - all(mean);
      return deviation * deviation;
    });
    const float reciprocal = 1 / std::sqrt(squares / width + weights.epsilon);
    statistics.row<float>(token)[0] = mean;
    statistics.row<float>(token)[1] = reciprocal;
    for_steps({0, width}, [=](Step at) {
      const Vector normal = (at.read(input) - all(mean)) * all(reciprocal);
      at.write(output, hn::MulAdd(normal, at.read(gain) + all(offset), centred ? at.read(bias) : all(0)));
    });
  });
}

inline void norm_gradient(Workers& workers, const NormGradients& gradients, Tensor dy, Tensor residual, Tensor x,
                          Tensor statistics, const NormWeights& weights) {
  const bool centred = weights.kind == NormKind::layer;
  const int64_t width = x.columns;
  const auto normal = [=]<class T>(T, int64_t token, Step at) {
    const float* moments = statistics.row<float>(token);
    return (at.read(x.row<T>(token)) - all(moments[0])) * all(moments[1]);
  };

  // With n the normalised input and g = dy gain: dx = (g - mean(g) - n mean(g n)) / deviation.
  for_rows(workers, x, [&]<class T>(T type, int64_t token) {
    const auto dnormal = [doutput = dy.row<T>(token), gain = weights.gain.row<T>(), offset = weights.gain_offset](
                             Step at) { return at.read(doutput) * (at.read(gain) + all(offset)); };
    const float mean = centred ? sum_of(width, dnormal) / width : 0;
    const float overlap = sum_of(width, [=](Step at) { return dnormal(at) * normal(type, token, at); }) / width;
    const float reciprocal = statistics.row<float>(token)[1];
    const T* extra = residual.empty() ? nullptr : residual.row<T>(token);
    T* dx = gradients.input.row<T>(token);
    for_steps({0, width}, [=](Step at) {
      const Vector projected = hn::NegMulAdd(normal(type, token, at), all(overlap), dnormal(at) - all(mean));
      at.write(dx, hn::MulAdd(projected, all(reciprocal), extra ? at.read(extra) : all(0)));
    });
  });

  sum_rows(workers, gradients.gain, dy, gradients.write, [=]<class T>(T type, int64_t token, Step at) {
    return at.read(dy.row<T>(token)) * normal(type, token, at);
  });
  if (centred) bias_gradient(workers, gradients.bias, dy, gradients.write);
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
