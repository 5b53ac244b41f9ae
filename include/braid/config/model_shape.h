#pragma once

#include <limits>
#include <optional>
#include <string>

#include <braid/config/config.h>

namespace braid {

/// Bounds for a shape from any source: far above any real one, and low enough that a tensor's size fits 64 bits.
namespace most {
inline constexpr int64_t width = 1 << 24;
inline constexpr int64_t ffn = 4 * width;
inline constexpr int64_t layers = 1 << 16;
inline constexpr int64_t count = std::numeric_limits<int32_t>::max();  ///< Of token ids or positions.
}  // namespace most

/// Llama 3's longer context. A rotation that turns less than `low_freq_factor` times within the original positions is
/// slowed by `factor`, one that turns more than `high_freq_factor` times stays as it is, and those between are blended.
struct RopeScaling {
  double factor = 1;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  int64_t original_positions = 8192;

  bool operator==(const RopeScaling&) const = default;
};

/// Limits how far back attention looks. Braid computes only sequences that fit into it, where it changes nothing.
struct SlidingWindow {
  int64_t tokens = 0;
  int64_t first_layer = 0;  ///< Those before it have no window.

  bool operator==(const SlidingWindow&) const = default;
};

/// All that defines a model's computation, with no default left open: what Transformers keeps in a config.json. It
/// comes from the configuration's keys or from a stored model, by resolve_shape() of models/models.h.
struct ModelShape {
  std::string arch = "llama";  ///< The family's name, as in model.arch and config.json's model_type.
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t ffn = 0;
  int64_t vocab = 0;
  int64_t positions = 0;  ///< The rows of a learned table. With RoPE it is only passed on to exports.
  bool tie_embeddings = false;
  double rope_theta = 10000;
  double norm_eps = 1e-5;
  std::optional<RopeScaling> rope_scaling;
  std::optional<SlidingWindow> window;

  bool operator==(const ModelShape&) const = default;
};

/// Gives each key of `config.model` that is not set the value that it has in `source`, except for where the weights
/// come from.
void inherit_model(Config& config, const Config& source, const std::string& origin);

}  // namespace braid
