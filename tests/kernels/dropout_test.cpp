#include <algorithm>

#include "tests/kernels/bench.h"

namespace braid::test {
namespace {

/// One draw for each element, in fp32 arithmetic that every device must match exactly.
Matrix dropped(const Matrix& x, const Matrix& residual, const Dropout& mask) {
  const double threshold = std::round(mask.rate * 65536.0);
  return tabulate(x.rows, x.columns, [&](int64_t row, int64_t column) -> double {
    const uint64_t index = mask.first + row * x.columns + column;
    const uint32_t draw = mask.random.words(index / 8)[index % 8 / 2] >> (index % 2 * 16) & 0xffff;
    const auto value = static_cast<float>(draw >= threshold ? x(row, column).value / (1 - threshold / 65536) : 0);
    return residual.empty() ? value : value + static_cast<float>(residual(row, column).value);
  });
}

/// The share of elements for which the two sequences both keep, or both drop, at rate one half.
double agreement(Bench& bench, const RandomSequence& first, const RandomSequence& second) {
  const auto mask_of = [&](const RandomSequence& random) {
    const Tensor ones = bench.put(Matrix(1, 4096, 1));
    bench.operators().dropout(ones, ones, {}, {.rate = 0.5F, .random = random});
    return bench.get(ones).values;
  };
  const std::vector<Real> a = mask_of(first);
  const std::vector<Real> b = mask_of(second);
  double alike = 0;
  for (size_t index = 0; index < a.size(); ++index) alike += a[index].value == b[index].value ? 1 : 0;
  return alike / 4096;
}

TEST_P(Operator, Dropout) {
  const RandomSequence sequence(3, "dropout");
  const Dropout masks[] = {
      {}, {0.1F, sequence, 0}, {0.7F, sequence, (int64_t{1} << 40) + 5}, {0.5F, sequence, -3}, {1, sequence}};
  for (const Size& size : sizes) {
    misalign(size.offset);
    Matrix x = random(size.rows, size.columns);
    x(0, size.columns / 2) = not_a_number;
    const Tensor input = put(x);
    for (const Matrix& residual : {Matrix(), random(size.rows, size.columns)}) {
      const Tensor extra = put(residual);
      for (const Dropout& mask : masks) {
        const Tensor y = output(size.rows, size.columns);
        operators().dropout(y, input, extra, mask);
        // put() rounds on the host.
        EXPECT_TRUE(equal(y, get(put(dropped(x, residual, mask))))) << size << ", rate " << mask.rate;
      }
    }
  }
}

TEST_P(Operator, DropoutWorksInPlaceAndInPieces) {
  const Dropout mask{0.3F, {3, "dropout"}, 11};
  const Matrix x = random(1, 200);
  const Matrix residual = random(1, 200);
  const Tensor was_x = put(x);
  const Tensor was_residual = put(residual);
  for (const Range run : {Range{64, 200}, {0, 3}, {3, 3}, {3, 64}}) {
    const Dropout part{mask.rate, mask.random, mask.first + run.begin};
    operators().dropout(was_x.slice(run), was_x.slice(run), put(residual).slice(run), part);
    operators().dropout(was_residual.slice(run), put(x).slice(run), was_residual.slice(run), part);
  }
  const Matrix expected = get(put(dropped(x, residual, mask)));
  EXPECT_TRUE(equal(was_x, expected));
  EXPECT_TRUE(equal(was_residual, expected));
}

// The bounds are five standard deviations.
TEST_P(Operator, DropoutHasItsRateAndBranchesAreIndependent) {
  const RandomSequence root(3, "dropout");
  const Tensor ones = put(Matrix(1, 10'000, 1));
  operators().dropout(ones, ones, {}, {.rate = 0.1F, .random = root.branch(0)});
  EXPECT_NEAR(std::ranges::count(get(ones).values, 0.0, &Real::value), 1000, 150);

  EXPECT_EQ(agreement(*this, root.branch(1), root.branch(1)), 1);
  for (const RandomSequence& other : {root, root.branch(1), root.branch(1).branch(2), root.branch(2).branch(0),
                                      RandomSequence(4, "dropout").branch(2).branch(1), RandomSequence()}) {
    EXPECT_NEAR(agreement(*this, root.branch(2).branch(1), other), 0.5, 0.04);
  }
}

}  // namespace
}  // namespace braid::test
