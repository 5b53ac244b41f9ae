#include "models/nn/rotary.h"

#include <cmath>

#include <gtest/gtest.h>

#include "kernels/cpu/device.h"

namespace braid {
namespace {

constexpr int64_t rotary_head = 128;
constexpr int64_t rotary_pairs = rotary_head / 2;

/// Turns (1, 0) in each pair, which leaves the cosines and sines of each of `positions`.
std::vector<float> rotations(const ModelShape& shape, int64_t sequence, std::vector<int32_t> positions) {
  const auto device = cpu::make_device();
  Arena arena(*device, 18 << 20);
  RotaryTable table(sequence, shape);
  table.prepare(*device, arena);
  std::vector<float> values(positions.size() * rotary_head);
  for (size_t i = 0; i < values.size(); ++i) values[i] = i % rotary_head < rotary_pairs ? 1 : 0;
  table.rotate(device->operators(), Tensor::matrix(values.data(), DType::f32, std::ssize(positions), rotary_head),
               Tensor::vector(positions.data(), DType::i32, std::ssize(positions)), /*inverse=*/false);
  device->compute().synchronize();
  return values;
}

// A row for each position would take 512 MiB, and this arena has 18.
TEST(RotaryTable, FarAnglesMatchFloat64) {
  const ModelShape shape{
      .head_size = rotary_head, .rope_theta = 5e5, .rope_scaling = RopeScaling{.factor = 3, .type = RopeKind::linear}};
  const std::vector<int32_t> positions{RotaryTable::near_positions, 777'777, (1 << 20) - 1, 1 << 20};
  const std::vector<float> values = rotations(shape, (1 << 20) + 1, positions);
  for (size_t row = 0; row < positions.size(); ++row) {
    for (int64_t pair = 0; pair < rotary_pairs; ++pair) {
      const double angle = positions[row] / 3.0 * std::pow(5e5, -static_cast<double>(pair) / rotary_pairs);
      EXPECT_NEAR(values[row * rotary_head + pair], std::cos(angle), 3e-7) << positions[row];
      EXPECT_NEAR(values[row * rotary_head + rotary_pairs + pair], std::sin(angle), 3e-7) << positions[row];
    }
  }
}

TEST(RotaryTable, NearAnglesRoundAsInTransformersInASequenceOfAnyLength) {
  const ModelShape shape{.head_size = rotary_head};
  const std::vector<float> values = rotations(shape, 8192, {8191});
  EXPECT_EQ(rotations(shape, 1 << 20, {8191}), values);
  for (int64_t pair = 0; pair < rotary_pairs; ++pair) {
    const float frequency = 1 / std::pow(1e4F, static_cast<float>(pair) / rotary_pairs);
    EXPECT_EQ(values[pair], std::cos(8191 * frequency));
  }
}

TEST(RotaryTable, LongRopeTakesItsLongFactorsOnlyPastTheOriginalLength) {
  const RopeScaling scaling{.factor = 4,
                            .original_positions = 16,
                            .type = RopeKind::longrope,
                            .short_factor = std::vector<double>(rotary_pairs, 2),
                            .long_factor = std::vector<double>(rotary_pairs, 5)};
  const ModelShape shape{.head_size = rotary_head, .rope_scaling = scaling};
  EXPECT_NEAR(rotations(shape, 16, {3}).front(), std::sqrt(1.5) * std::cos(3.0 / 2), 1e-6);
  EXPECT_NEAR(rotations(shape, 17, {3}).front(), std::sqrt(1.5) * std::cos(3.0 / 5), 1e-6);
}

}  // namespace
}  // namespace braid
