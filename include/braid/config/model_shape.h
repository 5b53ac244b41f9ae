#pragma once

#include <limits>
#include <optional>

#include <braid/config/config.h>

namespace braid {

struct Family {
  Architecture arch;
  std::string_view name;   ///< As in model.arch, manifests and config.json's model_type.
  std::string_view title;  ///< As in prose.
};

/// In the order of Architecture. All but GPT-2 are Llamas: Qwen2 adds biases to queries, keys and values, Qwen3
/// normalises each head of the queries and keys, and Mistral differs only in its files.
inline constexpr std::array families{
    Family{Architecture::llama, "llama", "Llama"}, Family{Architecture::gpt2, "gpt2", "GPT-2"},
    Family{Architecture::qwen2, "qwen2", "Qwen2"}, Family{Architecture::qwen3, "qwen3", "Qwen3"},
    Family{Architecture::mistral, "mistral", "Mistral"}};

constexpr const Family& family_of(Architecture arch) { return families.at(static_cast<size_t>(arch)); }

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

/// All that defines a model's computation, with no default left open.
struct ModelShape {
  Architecture arch = Architecture::llama;
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t ffn = 0;
  int64_t vocab = 0;
  int64_t positions = 0;  ///< GPT-2: rows of the position table. Others: only passed on to exports.
  bool tie_embeddings = false;
  double rope_theta = 10000;
  double norm_eps = 1e-5;
  std::optional<RopeScaling> rope_scaling;
  std::optional<SlidingWindow> window;

  bool operator==(const ModelShape&) const = default;
};

/// The shape that `config` asks for. `stored` is that of model.from, which keys given beside it must agree with.
/// Throws ConfigError for an impossible shape, or one that data.seq_len does not fit.
ModelShape resolve_shape(const Config& config, const std::optional<ModelShape>& stored);

/// For a branch, whose keys may change what no tensor depends on: the shape of its source, with those changes.
ModelShape adapt_shape(ModelShape source, const Config& config);

/// Gives each key of `config.model` that is not set the value that it has in `source`, except for where the weights
/// come from.
void inherit_model(Config& config, const Config& source, const std::string& origin);

/// Sets every shape key of `model` that applies to the architecture, and head_size unless it is hidden / heads.
void write_shape(ModelConfig& model, const ModelShape& shape);

}  // namespace braid
