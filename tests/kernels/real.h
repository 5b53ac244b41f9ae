#pragma once

#include <cmath>
#include <vector>

#include <braid/core/tensor.h>

namespace braid::test {

/// The largest relative error of rounding to `dtype`.
constexpr double roundoff(DType dtype) { return dtype == DType::bf16 ? 0x1p-8 : dtype == DType::f32 ? 0x1p-24 : 0; }

/// A value in double precision, with a first-order bound on the error of computing it in fp32. References are written
/// in this type, so every tolerance follows from the inputs and the formula.
struct Real {
  double value = 0;
  double error = 0;

  Real(double value = 0, double error = 0) : value(value), error(error) {}
  /// After `times` more roundings.
  Real rounded(DType dtype = DType::f32, double times = 1) const {
    return {value, error + times * roundoff(dtype) * std::abs(value)};
  }
};

inline Real operator-(Real a) { return {-a.value, a.error}; }
inline Real operator+(Real a, Real b) { return Real(a.value + b.value, a.error + b.error).rounded(); }
inline Real operator-(Real a, Real b) { return a + -b; }
inline Real operator*(Real a, Real b) {
  return Real(a.value * b.value, std::abs(a.value) * b.error + std::abs(b.value) * a.error).rounded();
}
inline Real operator/(Real a, Real b) {
  const double quotient = a.value / b.value;
  return Real(quotient, (a.error + std::abs(quotient) * b.error) / std::abs(b.value)).rounded(DType::f32, 2);
}
inline Real sqrt(Real a) {
  const double root = std::sqrt(a.value);
  return Real(root, root == 0 ? std::sqrt(a.error) : a.error / (2 * root)).rounded();
}
inline Real exp(Real a) {
  const double power = std::exp(a.value);
  return power == 0 ? Real() : Real(power, power * a.rounded().error).rounded(DType::f32, 3);
}
inline Real log(Real a) { return Real(std::log(a.value), a.error / a.value).rounded(DType::f32, 2); }
inline Real tanh(Real a) {
  const double result = std::tanh(a.value);
  return Real(result, (1 - result * result) * a.error).rounded(DType::f32, 3);
}

/// A sum in any order. Its roundings have random signs, so they grow with the root of their number.
class Sum {
 public:
  void operator+=(Real term) {
    total_ = {total_.value + term.value, total_.error + term.error};
    magnitude_ += std::abs(term.value);
    ++count_;
  }
  operator Real() const { return {total_.value, total_.error + std::sqrt(count_) * roundoff(DType::f32) * magnitude_}; }

 private:
  Real total_;
  double magnitude_ = 0;
  double count_ = 0;
};

/// A dense matrix on the host. One without elements stands for "absent".
struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<Real> values;

  Matrix() = default;
  Matrix(int64_t rows, int64_t columns, Real fill = 0) : rows(rows), columns(columns), values(rows * columns, fill) {}

  Real& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }
  const Real& operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }
  bool empty() const { return values.empty(); }
};

/// The matrix of `element(row, column)`.
template <class Element>
Matrix tabulate(int64_t rows, int64_t columns, const Element& element) {
  Matrix result(rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) result(row, column) = element(row, column);
  }
  return result;
}

}  // namespace braid::test
