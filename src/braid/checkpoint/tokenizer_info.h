#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "braid/core/range.h"

namespace braid {

inline constexpr std::string_view generation_file_name = "generation_config.json";

/// The files of a Hugging Face folder that say what its token ids mean.
inline constexpr std::array<std::string_view, 9> tokenizer_file_names{
    "tokenizer.json",          "tokenizer.model",   "vocab.json",          "merges.txt",        "tokenizer_config.json",
    "special_tokens_map.json", "added_tokens.json", "chat_template.jinja", generation_file_name};

/// Whether a folder with this one of them has a tokenizer. Transformers saves generation settings even without one.
inline bool shows_tokenizer(std::string_view file_name) { return file_name != generation_file_name; }

/// What a model's token ids mean. Training only carries it from a StoredModel through checkpoints to exports.
/// The default is that of a model without a tokenizer.
struct TokenizerInfo {
  std::map<std::string, std::vector<int64_t>> special_ids;  ///< By config.json's key, such as "eos_token_id".
  std::map<std::string, std::string> files;                 ///< Contents by name, one of tokenizer_file_names.

  bool operator==(const TokenizerInfo&) const = default;
};

}  // namespace braid
