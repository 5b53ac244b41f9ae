#include "models/nn/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace braid {
namespace {

/// In radians a position. It and the angles are rounded to fp32 as in Transformers: published weights were trained so.
float frequency_of(int64_t pair, const ModelShape& shape) {
  const float exponent = static_cast<float>(2 * pair) / static_cast<float>(shape.head_size);
  const float plain = 1 / std::pow(static_cast<float>(shape.rope_theta), exponent);
  if (!shape.rope_scaling) return plain;
  const auto [factor, low, high, original_positions] = *shape.rope_scaling;
  const double turns = static_cast<double>(original_positions) * plain / (2 * std::numbers::pi);
  return static_cast<float>(plain * std::lerp(1 / factor, 1.0, std::clamp((turns - low) / (high - low), 0.0, 1.0)));
}

void fill_rotations(Tensor table, const ModelShape& shape) {
  const int64_t half = shape.head_size / 2;
  for (int64_t i = 0; i < half; ++i) {
    const float frequency = frequency_of(i, shape);
    for (int64_t position = 0; position < table.rows; ++position) {
      const float angle = static_cast<float>(position) * frequency;
      table.row<float>(position)[i] = std::cos(angle);
      table.row<float>(position)[half + i] = std::sin(angle);
    }
  }
}

}  // namespace

void RotaryTable::prepare(Device& device, Arena& arena) {
  if (!values_.empty()) return;
  values_ = arena.allocate(Category::buffers, DType::f32, positions_, shape_.head_size);
  const Memory pinned = device.allocate_pinned(values_.bytes());
  const Tensor table = Tensor::matrix(pinned.get(), DType::f32, positions_, shape_.head_size);

  // On the stream, so that a rehearsal skips it.
  device.compute().call_host([this, table](const Completion& done) {
    fill_rotations(table, shape_);
    done(nullptr);
  });
  device.compute().upload(values_, pinned.get());
  device.compute().synchronize();
}

}  // namespace braid
