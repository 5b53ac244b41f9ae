// The operators of reproducible mode. Every comparison is exact.

#include "kernels/fixed_point.h"

#include <algorithm>
#include <cfloat>

#include "tests/kernels/bench.h"

namespace braid::test {
namespace {

constexpr int64_t one = int64_t{1} << 48;

/// Of either sign and every magnitude, with the two extremes last.
Integers random_integers(int64_t count, uint64_t seed = 1) {
  std::mt19937_64 generator(seed);
  Integers values(count);
  for (int64_t& value : values) {
    value = static_cast<int64_t>(generator());
    value >>= generator() % 64;
  }
  values[count / 2] = INT64_MAX;
  values.back() = INT64_MIN;
  return values;
}

int64_t wrapping_sum(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

/// Adds to a number in base 2^32, carrying at once.
void add_at(Integers& digits, size_t place, uint64_t term) {
  for (; term != 0; ++place) {
    const uint64_t sum = digits.at(place) + term % (1ULL << 32);
    digits[place] = static_cast<uint32_t>(sum);
    term = (term >> 32) + (sum >> 32);
  }
}

/// By long multiplication.
Integers sum_of_squares(const Integers& values) {
  Integers digits(exact_sum_words);
  for (const int64_t value : values) {
    const uint64_t magnitude = value < 0 ? -static_cast<uint64_t>(value) : value;
    const uint64_t halves[] = {static_cast<uint32_t>(magnitude), magnitude >> 32};
    for (const size_t i : {0, 1}) {
      for (const size_t j : {0, 1}) add_at(digits, i + j, halves[i] * halves[j]);
    }
  }
  return digits;
}

double rounded_squares(Bench& bench, const Integers& total, int64_t faults = 0) {
  const Tensor squared_norm = bench.output(1, 1, DType::f64);
  bench.operators().round_squares(squared_norm, bench.put_integers(total), bench.put_integers({faults}));
  return bench.get(squared_norm)(0, 0).value;
}

TEST_P(Operator, ToFixed) {
  for (const Size& size : sizes) {
    for (const Write write : {Write::assign, Write::add}) {
      misalign(size.offset);
      const int64_t count = size.rows * size.columns;
      Matrix from = random(1, count, DType::f32);
      const Integers previous = random_integers(count);
      Integers expected(count);
      for (int index = 0; index < count; ++index) {
        double& value = from(0, index).value;
        value = std::ldexp(value, 11 - index % 67);
        expected[index] = wrapping_sum(std::llrint(value * 0x1p48), write == Write::add ? previous[index] : 0);
      }
      const Tensor to = put_integers(previous);
      const Tensor faults = put_integers({0});
      operators().to_fixed(to, put(from, DType::f32), write, largest_fixed_limit, faults);
      EXPECT_EQ(get_integers(to), expected) << size;
      EXPECT_EQ(get_integers(faults), Integers{0}) << size;
    }
  }
}

TEST_P(Operator, ToFixedRoundsTiesToEvenAndLeavesAnOlderFault) {
  Matrix from(1, 12);
  from.values = {0x1p-49, 0x3p-49,  0x5p-49,  -0x1p-49, -0x3p-49, 0x1.000002p-49,
                 0x1p-17, -0x1p-17, 0x1p-140, -0.0,     0x1p14,   -0x1p14};
  const Tensor to = put_integers(Integers(12, 7));
  const Tensor faults = put_integers({5});
  operators().to_fixed(to, put(from, DType::f32), Write::assign, largest_fixed_limit, faults);
  EXPECT_EQ(get_integers(to), (Integers{0, 2, 2, 0, -2, 1, one >> 17, -(one >> 17), 0, 0, one << 14, -(one << 14)}));
  EXPECT_EQ(get_integers(faults), Integers{5});
}

TEST_P(Operator, ToFixedCountsAFaultyValueAsZero) {
  for (const double damage : {not_a_number, infinity, -infinity, 0x1.000002p1, -0x1.000002p1, 1e30}) {
    for (const auto& [count, place] : {std::pair{37, 0}, {37, 36}, {64, 41}}) {
      Matrix from(1, count, 2);
      from(0, place) = damage;
      Integers expected(count, 2 * one + 7);
      expected[place] = 7;
      const Tensor to = put_integers(Integers(count, 7));
      const Tensor faults = put_integers({0});
      operators().to_fixed(to, put(from, DType::f32), Write::add, 2, faults);
      EXPECT_EQ(get_integers(to), expected) << damage << " at " << place;
      EXPECT_EQ(get_integers(faults), Integers{1}) << damage << " at " << place;
    }
  }
}

TEST_P(Operator, AddFixedWraps) {
  for (const Size& size : sizes) {
    misalign(size.offset);
    const Integers first = random_integers(size.rows * size.columns);
    const Integers second = random_integers(size.rows * size.columns, 2);
    const Tensor to = put_integers(second);
    operators().add_fixed(to, put_integers(first), Write::assign);
    EXPECT_EQ(get_integers(to), first) << size;

    Integers sums(first.size());
    std::ranges::transform(first, second, sums.begin(), wrapping_sum);
    operators().add_fixed(to, put_integers(second), Write::add);
    EXPECT_EQ(get_integers(to), sums) << size;
  }
}

TEST_P(Operator, FromFixedRoundsOnce) {
  for (const Size& size : sizes) {
    misalign(size.offset);
    Integers from = random_integers(size.rows * size.columns);
    from[0] = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;  // a detour through fp64 would make this a tie
    const Tensor to = output(1, size.rows * size.columns, DType::f32);
    operators().from_fixed(to, put_integers(from));
    EXPECT_TRUE(equal(to, tabulate(1, to.columns,
                                   [&](int64_t, int64_t index) -> double {
                                     return static_cast<float>(static_cast<long double>(from[index]) / one);
                                   })))
        << size;
    EXPECT_EQ(get(to)(0, 0).value, 0x1.000002p12);
  }
}

TEST_P(Operator, FixedSquaresAreExact) {
  for (const Size& size : sizes) {
    misalign(size.offset);
    const int64_t count = size.rows * size.columns;
    for (const Integers& values : {random_integers(count), Integers(count, INT64_MIN), Integers(count, INT64_MAX)}) {
      const Tensor total = put_integers(Integers(exact_sum_words));
      operators().add_fixed_squares(total, put_integers(values));
      operators().add_fixed_squares(total, put_integers({}));
      EXPECT_EQ(get_integers(total), sum_of_squares(values)) << size;

      long double sum = 0;
      for (const int64_t value : values) sum += static_cast<long double>(value) * value / one / one;
      const double error = static_cast<double>(std::abs(rounded_squares(*this, get_integers(total)) - sum) / sum);
      EXPECT_LE(error, exact_sum_words * DBL_EPSILON / 2 + count * LDBL_EPSILON) << size;
    }
  }
}

TEST_P(Operator, RoundSquaresCarriesFirstAndShowsFaults) {
  // The total of 2^20 ranks whose lower digits are all full.
  constexpr int64_t word = int64_t{UINT32_MAX} << 20;
  const Integers total{word, word, word, word, word, 0};
  Integers carried(exact_sum_words);
  for (size_t place = 0; place < total.size(); ++place) add_at(carried, place, total[place]);
  EXPECT_EQ(rounded_squares(*this, total), rounded_squares(*this, carried));
  EXPECT_EQ(rounded_squares(*this, total), 0x1p84);
  EXPECT_EQ(rounded_squares(*this, Integers(exact_sum_words)), 0);
  EXPECT_EQ(rounded_squares(*this, total, 3), infinity);
}

TEST_P(Operator, FixedSquaresGiveTheSameBitsInAnyCutAndOrder) {
  std::mt19937_64 generator(1);
  Integers values = random_integers(3001);
  const double expected = rounded_squares(*this, sum_of_squares(values));
  for (const int64_t ranks : {1, 2, 7}) {
    std::ranges::shuffle(values, generator);
    const Tensor all = put_integers(values);
    const Tensor totals = put_integers(Integers(ranks * exact_sum_words));
    const auto total_of = [&](int64_t rank) { return totals.slice(Range{rank, rank + 1}.scaled(exact_sum_words)); };
    for (Range run; run.end < all.count();) {
      run = {run.end, std::min<int64_t>(all.count(), run.end + generator() % 500)};
      operators().add_fixed_squares(total_of(generator() % ranks), all.slice(run));
    }
    const Tensor total = put_integers(Integers(exact_sum_words));
    for (int64_t rank = 0; rank < ranks; ++rank) operators().add_fixed(total, total_of(rank), Write::add);
    EXPECT_EQ(rounded_squares(*this, get_integers(total)), expected) << ranks;
  }
}

}  // namespace
}  // namespace braid::test
