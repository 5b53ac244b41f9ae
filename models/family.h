#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <braid/models/models.h>
#include "io/json.h"

namespace braid {

/// In every family, unless it is tied to the embedding.
inline constexpr const char* output_head_name = "lm_head.weight";

/// All that Braid knows of one kind of transformer, which Transformers calls a model_type: its features, its defaults,
/// how its folders are published and how it is built. Each family is one file in models/families/, and one line of the
/// table in family.cpp. Other code asks the family and never compares its name.
struct Family {
  std::string_view name;   ///< As in model.arch, manifests and config.json's model_type.
  std::string_view title;  ///< As in prose.

  // What all of its models compute.
  bool learned_positions = false;  ///< A table of ModelShape::positions rows takes the place of RoPE.
  bool qkv_bias = false;
  bool head_norms = false;  ///< QK-norm.

  // For a shape that the configuration's keys give.
  bool ties_embeddings = false;
  int64_t (*usual_ffn)(int64_t hidden) = nullptr;
  /// Throws a ConfigError for a shape that this family in particular cannot have. It may be null.
  void (*check_shape)(const Config& config, const ModelShape& shape) = nullptr;

  // For a Hugging Face folder.
  std::string_view model_class;                ///< In config.json's architectures.
  std::string_view weight_prefix;              ///< Of all tensors but the head. The files of a base model leave it out.
  std::string_view embedding;                  ///< The tensor that a tied head shares.
  std::map<std::string, int64_t> special_ids;  ///< What Transformers takes where config.json lacks the key.
  /// Transformers replaces the rules in tokenizer.json with Qwen2's, unless the folder names a tokenizer class.
  bool imposes_qwen2_tokenizer = false;
  /// Missing keys take Transformers' defaults. Throws a DataError for a setting that Braid would compute differently.
  ModelShape (*read_config)(const JsonField& root) = nullptr;
  /// Writes the keys that read_config() reads.
  void (*write_config)(const ModelShape& shape, nlohmann::json& root) = nullptr;

  Model (*build)(const ModelRecipe& recipe) = nullptr;
};

const std::vector<Family>& families();
/// Null if there is none of that name.
const Family* find_family(std::string_view name);
/// Throws a ConfigError that lists the names if there is none.
const Family& family_of(const ModelShape& shape);
/// The same for model.arch, where the message says where the key was set.
const Family& family_of(const Config& config);

}  // namespace braid
