#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <braid/config/model_shape.h>
#include "engine/checkpoint/tokenizer_info.h"

namespace braid {

/// What Braid keeps of a config.json.
struct HuggingFaceConfig {
  ModelShape shape;
  std::map<std::string, std::vector<int64_t>> special_ids;  ///< As in TokenizerInfo. All lie within the vocabulary.
  std::string weights_file;  ///< `transformers_weights`, which replaces the usual names. Never written.
};

/// Missing keys take Transformers' defaults. Throws a DataError for any setting that Braid would compute differently.
HuggingFaceConfig read_hugging_face_config(const std::filesystem::path& file);

/// A config.json that Transformers 4 and 5 read alike.
std::string format_hugging_face_config(const HuggingFaceConfig& config, DType dtype);

/// A model.safetensors.index.json, given each tensor's file.
std::string format_weight_index(const std::map<std::string, std::string>& files, int64_t total_bytes);

}  // namespace braid
