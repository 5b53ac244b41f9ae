#include <braid/core/random.h>

#include <cmath>
#include <numbers>

namespace braid {
namespace {

// Box-Muller, twice.
std::array<float, 4> four_normals(const std::array<uint32_t, 4>& words) {
  const auto uniform = [](uint32_t word) { return (static_cast<float>(word >> 9) + 0.5F) * 0x1p-23F; };  // in (0, 1)
  std::array<float, 4> values{};
  for (size_t i = 0; i < 4; i += 2) {
    const float radius = std::sqrt(-2 * std::log(uniform(words[i])));
    const float angle = 2 * std::numbers::pi_v<float> * uniform(words[i + 1]);
    values[i] = radius * std::cos(angle);
    values[i + 1] = radius * std::sin(angle);
  }
  return values;
}

}  // namespace

RandomSequence::RandomSequence(uint64_t seed, std::string_view purpose) : seed_(seed) {
  for (const char letter : purpose) {
    const auto mixed = philox(0, static_cast<unsigned char>(letter), purpose_);
    purpose_ = uint64_t{mixed[0]} << 32 | mixed[1];
  }
}

// Philox is a bijection of its counter, so no two branches of a sequence are alike. The key is inverted so that a
// branch's name is not among its parent's values.
RandomSequence RandomSequence::branch(uint64_t index) const {
  const auto mixed = philox(~seed_, index, purpose_);
  RandomSequence result;
  result.seed_ = uint64_t{mixed[0]} << 32 | mixed[1];
  result.purpose_ = uint64_t{mixed[2]} << 32 | mixed[3];
  return result;
}

void RandomSequence::normal(int64_t first, std::span<float> values) const {
  std::array<float, 4> group{};
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t index = first + i;
    if (i == 0 || index % 4 == 0) group = four_normals(words(index / 4));
    values[i] = group[index % 4];
  }
}

}  // namespace braid
