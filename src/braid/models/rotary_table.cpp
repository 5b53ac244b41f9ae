#include "braid/models/rotary_table.h"

#include <cmath>

namespace braid {

void RotaryTable::prepare(Device& device, Arena& arena) {
  if (!values_.empty()) return;
  values_ = arena.allocate(Category::buffers, DType::f32, positions_, head_size_);
  const Memory pinned = device.allocate_pinned(values_.bytes());
  const Tensor table = Tensor::matrix(pinned.get(), DType::f32, positions_, head_size_);

  const int64_t half = head_size_ / 2;
  for (int64_t i = 0; i < half; ++i) {
    // Angles are rounded to fp32 as in Transformers: published weights were trained with those.
    const float exponent = static_cast<float>(i) / static_cast<float>(half);
    const float frequency = 1 / std::pow(static_cast<float>(theta_), exponent);
    for (int64_t position = 0; position < positions_; ++position) {
      const float angle = static_cast<float>(position) * frequency;
      table.row<float>(position)[i] = std::cos(angle);
      table.row<float>(position)[half + i] = std::sin(angle);
    }
  }
  device.compute().upload(values_, pinned.get());
  device.compute().synchronize();
}

}  // namespace braid
