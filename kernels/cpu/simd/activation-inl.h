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

// An activation is x times its gate(x). Its slope() takes that gate, so that a backward pass computes it once.

struct Silu {
  static HWY_INLINE Sigmoid gate(Vector x) { return sigmoid(x); }
  static HWY_INLINE Vector slope(Vector x, Sigmoid gate) { return hn::MulAdd(x, gate.slope, gate.value); }
};

/// (1 + tanh u) / 2 is sigmoid(2 u), so gelu(x) = x sigmoid(linear x + cubic x³).
struct Gelu {
  static constexpr float linear = 1.5957691216057308F;  // 2 sqrt(2 / pi)
  static constexpr float cubic = linear * 0.044715F;

  static HWY_INLINE Sigmoid gate(Vector x) { return sigmoid(x * hn::MulAdd(x * x, all(cubic), all(linear))); }
  static HWY_INLINE Vector slope(Vector x, Sigmoid gate) {
    return hn::MulAdd(x * gate.slope, hn::MulAdd(x * x, all(3 * cubic), all(linear)), gate.value);
  }
};

template <class Activation>
void gated(const Workers& workers, Tensor y, Tensor x) {
  for_rows(workers, y, [&]<class T>(T, int64_t token) {
    const T* gates = x.row<T>(token);
    const T* ups = gates + y.columns;
    T* output = y.row<T>(token);
    for_steps({0, y.columns}, [=](Step at) {
      const Vector gate = at.read(gates);
      at.write(output, gate * Activation::gate(gate).value * at.read(ups));
    });
  });
}

template <class Activation>
void gated_gradient(const Workers& workers, Tensor dx, Tensor dy, Tensor x) {
  for_rows(workers, dy, [&]<class T>(T, int64_t token) {
    const int64_t width = dy.columns;
    const T* gates = x.row<T>(token);
    const T* doutputs = dy.row<T>(token);
    T* dgates = dx.row<T>(token);
    for_steps({0, width}, [=](Step at) {
      const Vector gate = at.read(gates);
      const Vector doutput = at.read(doutputs);
      const Sigmoid s = Activation::gate(gate);
      at.write(dgates, doutput * at.read(gates + width) * Activation::slope(gate, s));
      at.write(dgates + width, doutput * gate * s.value);
    });
  });
}

inline void gelu(const Workers& workers, Tensor y, Tensor x) {
  with_type(x.dtype, [&]<class T>(T) {
    workers.share(x.count(), 1, [&](Range run, int) {
      for_steps(run, [=](Step at) {
        const Vector input = at.read(x.row<T>());
        at.write(y.row<T>(), input * Gelu::gate(input).value);
      });
    });
  });
}

inline void gelu_gradient(const Workers& workers, Tensor dx, Tensor dy, Tensor x) {
  with_type(x.dtype, [&]<class T>(T) {
    workers.share(x.count(), 1, [&](Range run, int) {
      for_steps(run, [=](Step at) {
        const Vector input = at.read(x.row<T>());
        at.write(dx.row<T>(), at.read(dy.row<T>()) * Gelu::slope(input, Gelu::gate(input)));
      });
    });
  });
}

inline void scale(const Workers& workers, Tensor y, Tensor x, float factor) {
  with_type(x.dtype, [&]<class T>(T) {
    workers.share(x.count(), 1, [&](Range run, int) {
      for_steps(run, [=](Step at) { at.write(y.row<T>(), at.read(x.row<T>()) * all(factor)); });
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
