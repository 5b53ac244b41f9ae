#include <array>

#include "tests/kernels/bench.h"
#include "tests/kernels/reference.h"

namespace braid::test {
namespace {

/// One tensor with all its state, which is updated in parts as ranks would.
struct LambTensor {
  LambTensor(Bench& bench, const Matrix& weights)
      : bench(bench),
        expected{weights, Matrix(1, weights.columns), Matrix(1, weights.columns)},
        update{.weights = bench.put(weights, DType::f32),
               .rounded = bench.dtype() == DType::bf16 ? bench.put(weights) : Tensor(),
               .clip_norm = 1,
               .rate = 0.05F,
               .weight_decay = 0.1F},
        rule{bench.put(expected.first, DType::f32), bench.put(expected.second, DType::f32), 0.9, 0.999, 1e-6F} {}

  /// Returns the squares, which start at zero. With `given` ones, it sums none.
  Matrix step(const Matrix& gradient, double squared_norm, std::initializer_list<Range> cuts,
              const Matrix& given = {}) {
    const Tensor whole = bench.put(gradient, DType::f32);
    update.squared_norm = bench.put(Matrix(1, 1, squared_norm), DType::f64);
    const Tensor squares = bench.put(given.empty() ? Matrix(1, 2) : given, DType::f64);
    for (const bool moves : {false, true}) {
      for (const Range cut : cuts) {
        Update part = update;
        AdamW state = rule;
        if (!moves) part.gradient = whole;
        for (Tensor* each : {&part.weights, &part.rounded, &part.gradient, &state.first_moment, &state.second_moment}) {
          if (!each->empty()) *each = each->slice(cut);
        }
        if (moves) bench.operators().lamb(part, state, squares);
        if (!moves) bench.operators().lamb_moments(given.empty() ? squares : Tensor(), part, state);
      }
    }
    return bench.get(squares);
  }

  void check_step(const Matrix& gradient, double squared_norm) {
    const int64_t count = gradient.columns;
    const Matrix squares = step(gradient, squared_norm, {{0, count / 2}, {count / 2, count}});
    EXPECT_TRUE(
        bench.near(bench.put(squares, DType::f64), reference::lamb(expected, gradient, squared_norm, update, rule)));
    ++rule.step;
    check();
  }

  void check() const {
    EXPECT_TRUE(bench.near(update.weights, expected.weights));
    EXPECT_TRUE(bench.near(rule.first_moment, expected.first));
    EXPECT_TRUE(bench.near(rule.second_moment, expected.second));
    EXPECT_TRUE(update.rounded.empty() || bench.equal(update.rounded, bench.get(bench.put(bench.get(update.weights)))));
  }

  Bench& bench;
  reference::State expected;
  Update update;
  AdamW rule;
};

TEST_P(Operator, Lamb) {
  for (const auto& [count, offset] : {std::pair{0, 0}, {1, 0}, {259, 1}, {8400, 0}}) {
    SCOPED_TRACE(count);
    misalign(offset);
    LambTensor tensor(*this, random(1, count, DType::f32, 3));
    for (const double squared_norm : {9.0, 0.25}) tensor.check_step(random(1, count, DType::f32), squared_norm);
  }
}

TEST_P(Operator, LambTakesThePlainRateWhereANormIsZero) {
  LambTensor bias(*this, Matrix(1, 45));
  bias.check_step(Matrix(1, 45, 2), 0.25);
  EXPECT_NEAR(get(bias.update.weights)(0, 44).value, -0.05, 1e-6);

  const Matrix weights = random(1, 45, DType::f32);
  LambTensor unused(*this, weights);
  unused.update.weight_decay = 0;
  unused.check_step(Matrix(1, 45), 0.25);
  EXPECT_TRUE(equal(unused.update.weights, weights));
}

TEST_P(Operator, LambIsSkippedUnderANonFiniteNorm) {
  for (const double squared_norm : {not_a_number, infinity}) {
    LambTensor tensor(*this, random(1, 45, DType::f32));
    for (const Real& sum : tensor.step(random(1, 45, DType::f32), squared_norm, {{0, 45}}).values)
      EXPECT_EQ(sum.value, 0);
    EXPECT_TRUE(equal(tensor.update.weights, tensor.expected.weights));
    tensor.check();
  }
}

TEST_P(Operator, LambGivesTheSameBitsInAnyCutAndAlignment) {
  constexpr int64_t count = 1024;
  const Matrix weights = random(1, count, DType::f32);
  const Matrix gradient = random(1, count, DType::f32);
  const auto run = [&](int64_t offset, std::initializer_list<Range> cuts) {
    misalign(offset);
    LambTensor tensor(*this, weights);
    for (; tensor.rule.step <= 2; ++tensor.rule.step) tensor.step(gradient, 9, cuts, Matrix(1, 2, 5));
    return std::array{tensor.update.weights, tensor.rule.first_moment, tensor.rule.second_moment};
  };
  const auto whole = run(0, {{0, count}});
  EXPECT_FALSE(equal(whole[0], weights));
  for (const auto& parts : {run(1, {{0, count}}), run(0, {{0, 1}, {1, 16}, {16, 512}, {512, 519}, {519, count}})}) {
    for (size_t index = 0; index < whole.size(); ++index) EXPECT_TRUE(equal(parts[index], get(whole[index])));
  }
}

}  // namespace
}  // namespace braid::test
