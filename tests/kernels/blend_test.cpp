#include "tests/kernels/bench.h"

namespace braid::test {
namespace {

TEST_P(Fp32Operator, Blend) {
  for (const Size& size : sizes) {
    SCOPED_TRACE(size);
    misalign(size.offset);
    const int64_t count = size.rows * size.columns;
    const Matrix a = random(1, count);
    const Matrix b = random(1, count);
    const auto expected = [&](float keep, const Matrix& from) {
      return tabulate(1, count, [&](int64_t, int64_t i) { return keep * a(0, i) + -1.7F * from(0, i); });
    };
    const Tensor to = put(a);
    operators().blend(to, 0.3F, put(b), -1.7F);
    EXPECT_TRUE(near(to, expected(0.3F, b)));

    const Tensor unread = output(1, count);
    operators().blend(unread, 0, put(b), -1.7F);
    EXPECT_TRUE(near(unread, expected(0, b)));

    const Tensor itself = put(a);
    operators().blend(itself, 0.3F, itself, -1.7F);
    EXPECT_TRUE(near(itself, expected(0.3F, a)));
  }
  operators().blend({}, 1, {}, 1);
}

TEST_P(Fp32Operator, BlendGivesTheSameBitsInAnyCut) {
  const Matrix start = random(1, 256);
  const Tensor from = put(random(1, 256));
  const Tensor whole = put(start);
  const Tensor parts = put(start);
  operators().blend(whole, 0.3F, from, -1.7F);
  for (const Range cut : {Range{0, 1}, {1, 16}, {16, 128}, {128, 135}, {135, 256}}) {
    operators().blend(parts.slice(cut), 0.3F, from.slice(cut), -1.7F);
  }
  EXPECT_TRUE(equal(parts, get(whole)));
}

}  // namespace
}  // namespace braid::test
