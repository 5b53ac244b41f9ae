#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/added_tokens.h"
#include "io/json.h"

namespace braid::tokenizer {

/// The JSON files of a tokenizer's folder. One that is missing is an empty object.
struct TokenizerFiles {
  JsonField tokenizer;       ///< tokenizer.json
  JsonField config;          ///< tokenizer_config.json
  JsonField special_tokens;  ///< special_tokens_map.json
  JsonField added_tokens;    ///< added_tokens.json

  /// A special token such as "eos_token", which may be absent, a string, or an object with the string as `content`.
  JsonField special(const std::string& name) const;
};

/// An added token as a file describes it, before it is numbered.
struct DeclaredToken {
  std::string content;
  AddedToken matching;      ///< Its id is not set yet.
  bool normalized = false;  ///< It is looked for after the normalizer, and not before.
  bool may_be_new = true;   ///< Otherwise it counts only if the vocabulary has it.
  std::optional<int64_t> id;
  JsonField place;  ///< Where the file gives that id.
};

/// The added tokens of tokenizer.json, and then those that Transformers adds from the files beside it, in its order.
std::vector<DeclaredToken> declared_tokens(const TokenizerFiles& files);

}  // namespace braid::tokenizer
