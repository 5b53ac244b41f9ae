#if defined(BRAID_CPU_ACTIVATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_ACTIVATION_INL_H
#undef BRAID_CPU_ACTIVATION_INL_H
#else
#define BRAID_CPU_ACTIVATION_INL_H
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// The logistic function s, and its slope s (1 - s).
struct Sigmoid {
  Vector value;
  Vector slope;
};

/// Takes exp(-|x|), which cannot overflow, and so never forms 1 - s.
HWY_INLINE Sigmoid sigmoid(Vector x) {
  const Vector small = exponential(hn::Neg(hn::Abs(x)));
  const Vector upper = all(1) / (all(1) + small);
  const Vector lower = small * upper;
  return {hn::IfThenElse(x < all(0), lower, upper), lower * upper};
}

inline void swiglu(const Workers& workers, Tensor y, Tensor x) {
  for_rows(workers, y, [&]<class T>(T, int64_t token) {
    const T* gates = x.row<T>(token);
    const T* ups = gates + y.columns;
    T* output = y.row<T>(token);
    for_steps({0, y.columns}, [=](Step at) {
      const Vector gate = at.read(gates);
      at.write(output, gate * sigmoid(gate).value * at.read(ups));
    });
  });
}

inline void swiglu_gradient(const Workers& workers, Tensor dx, Tensor dy, Tensor x) {
  for_rows(workers, dy, [&]<class T>(T, int64_t token) {
    const int64_t width = dy.columns;
    const T* gates = x.row<T>(token);
    const T* doutputs = dy.row<T>(token);
    T* dgates = dx.row<T>(token);
    for_steps({0, width}, [=](Step at) {
      const Vector gate = at.read(gates);
      const Vector doutput = at.read(doutputs);
      const Sigmoid s = sigmoid(gate);
      at.write(dgates, doutput * at.read(gates + width) * hn::MulAdd(gate, s.slope, s.value));
      at.write(dgates + width, doutput * gate * s.value);
    });
  });
}

// (1 + tanh u) / 2 is sigmoid(2 u), so gelu(x) = x sigmoid(linear x + cubic x³).
inline constexpr float gelu_linear = 1.5957691216057308F;  // 2 sqrt(2 / pi)
inline constexpr float gelu_cubic = gelu_linear * 0.044715F;

HWY_INLINE Sigmoid gelu_gate(Vector x) { return sigmoid(x * hn::MulAdd(x * x, all(gelu_cubic), all(gelu_linear))); }

inline void gelu(const Workers& workers, Tensor y, Tensor x) {
  with_type(x.dtype, [&]<class T>(T) {
    workers.share(x.count(), 1, [&](Range run, int) {
      for_steps(run, [=](Step at) {
        const Vector input = at.read(x.row<T>());
        at.write(y.row<T>(), input * gelu_gate(input).value);
      });
    });
  });
}

inline void gelu_gradient(const Workers& workers, Tensor dx, Tensor dy, Tensor x) {
  with_type(x.dtype, [&]<class T>(T) {
    workers.share(x.count(), 1, [&](Range run, int) {
      for_steps(run, [=](Step at) {
        const Vector input = at.read(x.row<T>());
        const Sigmoid gate = gelu_gate(input);
        const Vector inner_slope = hn::MulAdd(input * input, all(3 * gelu_cubic), all(gelu_linear));
        at.write(dx.row<T>(), at.read(dy.row<T>()) * hn::MulAdd(input * gate.slope, inner_slope, gate.value));
      });
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
