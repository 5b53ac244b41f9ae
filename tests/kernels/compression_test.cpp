// The operators that compress gradients. Every comparison is of bits, so all devices that pass agree with each other.

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <numeric>

#include "tests/kernels/bench.h"

namespace braid::test {
namespace {

using Floats = std::vector<float>;

constexpr float quiet_nan = std::numeric_limits<float>::quiet_NaN();
constexpr float float_infinity = std::numeric_limits<float>::infinity();

int32_t word_of(float value) { return std::bit_cast<int32_t>(value); }
float float_of(int32_t word) { return std::bit_cast<float>(word); }

Words words_of(const Floats& values) {
  Words words(values.size());
  std::ranges::transform(values, words.begin(), word_of);
  return words;
}

Tensor put_floats(Bench& bench, const Floats& values) {
  return bench.put_words(words_of(values), DType::f32, std::ssize(values));
}
Tensor put_guard(Bench& bench, double value) { return bench.put(Matrix(1, 1, value), DType::f64); }

Floats normal_floats(int64_t count, float deviation = 1) {
  std::mt19937_64 generator(count);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(generator) * deviation;
  return values;
}

/// These follow the contract word by word. A result that is NaN is always the same one.
float settled(float value) { return std::isnan(value) ? quiet_nan : value; }
float decoded(float code, float scale) { return static_cast<float>(double{code} * scale); }

Words naive_quantize(Floats& values, bool sound) {
  Words packed;
  for (auto block = values.begin(); block != values.end(); block += quantized_block) {
    float largest = sound ? 0 : quiet_nan;
    for (int i = 0; i < quantized_block; ++i) {
      largest = std::isfinite(block[i]) ? std::max(largest, std::abs(block[i])) : quiet_nan;
    }
    const float scale = settled(largest / 127);
    std::array<int8_t, quantized_block> codes{};
    for (int i = 0; i < quantized_block && scale > 0; ++i) {
      codes[i] = static_cast<int8_t>(std::clamp(std::nearbyint(block[i] / scale), -127.0F, 127.0F));
      block[i] -= decoded(codes[i], scale);
    }
    packed.push_back(word_of(scale));
    for (const int32_t word : std::bit_cast<std::array<int32_t, quantized_block / 4>>(codes)) packed.push_back(word);
  }
  return packed;
}

Floats naive_dequantize(Floats to, const Words& packed, Write write) {
  for (int64_t i = 0; i < std::ssize(to); ++i) {
    const int32_t* block = &packed[i / quantized_block * quantized_words];
    const float value = decoded(reinterpret_cast<const int8_t*>(block + 1)[i % quantized_block], float_of(*block));
    to[i] = settled(write == Write::add ? to[i] + value : value);
  }
  return to;
}

Words naive_take_largest(Floats& values, Floats& velocity, int64_t k, bool sound) {
  std::vector<int32_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](int32_t i) {
    return std::isnan(values[i]) ? DBL_MAX : std::min<double>(std::abs(values[i]), 1e99);
  };
  if (sound) std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return rank(a) > rank(b); });
  order.resize(k);
  std::ranges::sort(order);
  Words entries;
  for (const int32_t index : order) {
    entries.insert(entries.end(), {index, word_of(sound ? values[index] : quiet_nan)});
    if (sound) values[index] = velocity[index] = 0;
  }
  return entries;
}

/// Quantizes and decodes on the device, and returns what was packed.
Words check_quantize(Bench& bench, Floats values, double guard = 1) {
  const int64_t count = std::ssize(values);
  const Tensor given = put_floats(bench, values);
  const Words expected = naive_quantize(values, std::isfinite(guard));
  const Tensor packed = bench.put_words(Words(expected.size(), -1), DType::i32, quantized_words);
  bench.operators().quantize(packed, given, put_guard(bench, guard));
  EXPECT_EQ(bench.get_words(packed), expected);
  EXPECT_EQ(bench.get_words(given), words_of(values));
  for (const Write write : {Write::assign, Write::add}) {
    const Floats previous = write == Write::add ? values : Floats(count, quiet_nan);
    const Tensor to = put_floats(bench, previous);
    bench.operators().dequantize(to, packed, write);
    EXPECT_EQ(bench.get_words(to), words_of(naive_dequantize(previous, expected, write)));
  }
  return bench.get_words(packed);
}

/// Takes entries and adds them to other values on the device, and returns them.
Words check_take_largest(Bench& bench, Floats values, int64_t k, double guard = 1) {
  SCOPED_TRACE(testing::Message() << k << " of " << values.size());
  Floats velocity(values.size(), 3);
  Floats sums(values.rbegin(), values.rend());
  const Tensor given = put_floats(bench, values);
  const Tensor moving = k % 2 == 1 ? put_floats(bench, velocity) : Tensor{};
  const Tensor entries = bench.put_words(Words(2 * k, -1), DType::i32, 2);
  bench.operators().take_largest(entries, given, moving, put_guard(bench, guard));
  const Words expected = naive_take_largest(values, velocity, k, std::isfinite(guard));
  EXPECT_EQ(bench.get_words(entries), expected);
  EXPECT_EQ(bench.get_words(given), words_of(values));
  EXPECT_TRUE(moving.empty() || bench.get_words(moving) == words_of(velocity));

  const Tensor to = put_floats(bench, sums);
  bench.operators().add_entries(to, bench.put_words(expected, DType::i32, 2));
  for (int64_t i = 0; i < 2 * k; i += 2) sums[expected[i]] = settled(sums[expected[i]] + float_of(expected[i + 1]));
  EXPECT_EQ(bench.get_words(to), words_of(sums));
  return bench.get_words(entries);
}

TEST_P(Fp32Operator, Quantize) {
  for (const auto& [blocks, offset] : {std::pair{0, 0}, {1, 0}, {3, 1}, {131, 0}}) {
    misalign(offset);
    check_quantize(*this, normal_floats(blocks * quantized_block));
  }
}

TEST_P(Fp32Operator, QuantizeRoundsTiesToEvenAndKeepsZeros) {
  Floats values{254, 1, 3, -5, -254, -0.0F, 2.5, 253};
  values.resize(2 * quantized_block);
  Words expected{word_of(2), static_cast<int32_t>(0xfe02007f), 0x7e010081};
  expected.resize(2 * quantized_words);
  EXPECT_EQ(check_quantize(*this, values), expected);
}

TEST_P(Fp32Operator, QuantizeAtEveryMagnitude) {
  // From scales that round to zero, through denormal ones, to the largest.
  for (const int exponent : {-149, -145, -143, -142, -135, -126, -120, -110, 125}) {
    SCOPED_TRACE(exponent);
    check_quantize(*this, normal_floats(2 * quantized_block, std::ldexp(1.0F, exponent)));
  }
  check_quantize(*this, Floats(quantized_block, 190 * FLT_TRUE_MIN));  // 190 times its scale
  check_quantize(*this, Floats(quantized_block, -0.3F));
}

TEST_P(Fp32Operator, QuantizeSendsNanForWhatIsNotFinite) {
  for (const float bad : {quiet_nan, -quiet_nan, float_infinity, -float_infinity}) {
    Floats values = normal_floats(3 * quantized_block);
    const Words guarded = check_quantize(*this, values, bad);
    values[quantized_block + 201] = bad;
    const Words packed = check_quantize(*this, values);
    for (int64_t block = 0; block < 3; ++block) {
      EXPECT_TRUE(std::isnan(float_of(guarded[block * quantized_words])));
      EXPECT_EQ(std::isnan(float_of(packed[block * quantized_words])), block == 1);
    }
  }
}

// Enough for several threads of a CPU, and several blocks of a GPU.
constexpr int64_t many_values = 33'003;

TEST_P(Fp32Operator, TakeLargest) {
  EXPECT_EQ(check_take_largest(*this, {2, -3, -2}, 2), (Words{0, word_of(2), 1, word_of(-3)}));
  for (const int64_t count : {0, 1, 3, 37, 2049}) {
    for (const int64_t k : {int64_t{0}, std::min<int64_t>(1, count), count / 3, count}) {
      misalign(k % 2);
      check_take_largest(*this, normal_floats(count), k);
    }
  }
  for (const int64_t k : {int64_t{33}, int64_t{9000}, many_values}) {
    misalign(k == 9000 ? 1 : 0);
    check_take_largest(*this, normal_floats(many_values), k);
  }
}

TEST_P(Fp32Operator, TakeLargestPrefersTheEarlierAmongEquals) {
  for (const int64_t count : {int64_t{300}, many_values}) {
    check_take_largest(*this, Floats(count, count == 300 ? 0 : -0.7F), count * 2 / 3);
    // Few magnitudes of either sign, which differ in each of the digits that a radix select looks at.
    Floats values(count);
    std::mt19937 generator(1);
    for (float& value : values) value = float_of(static_cast<int32_t>(0x3f000000 | (generator() & 0x80100601)));
    check_take_largest(*this, values, count * 2 / 5);
  }
}

TEST_P(Fp32Operator, TakeLargestOrdersDenormals) { check_take_largest(*this, normal_floats(500, 0x1p-140F), 401); }

TEST_P(Fp32Operator, TakeLargestSendsWhatIsNotFinite) {
  for (const int64_t count : {40, 9000}) {
    Floats values = normal_floats(count);
    check_take_largest(*this, values, count - 1, not_a_number);
    EXPECT_EQ(check_take_largest(*this, values, 1, infinity), (Words{0, word_of(quiet_nan)}));
    values[5] = -float_infinity;
    values[count - 6] = float_infinity;  // these two meet in add_entries
    values[count - 1] = float_of(-1);
    EXPECT_EQ(check_take_largest(*this, values, 1), (Words{static_cast<int32_t>(count - 1), -1}));
    check_take_largest(*this, values, 7);
  }
}

}  // namespace
}  // namespace braid::test
