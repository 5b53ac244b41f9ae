#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "io/json.h"

namespace braid::tokenizer {

struct AddedToken {
  int32_t id = -1;
  bool single_word = false;  // it counts only if no word character touches it
  bool lstrip = false;       // it takes the spaces before it
  bool rstrip = false;       // and those after it
};

/// The place after an added token, where encoding starts afresh.
struct TokenEnd {
  size_t bytes = 0;
  size_t ids = 0;
  size_t next = 0;  ///< Past the blanks that the token takes with it.
};

/// Finds tokens that bypass BPE: the leftmost first, and the longest of those.
class AddedTokens {
 public:
  void add(std::string_view content, AddedToken token);

  /// Appends the tokens' ids, and in turn visits the stretches between them that are not empty.
  void split(std::string_view text, std::vector<int32_t>& ids, const std::function<void(std::string_view)>& visit,
             std::vector<TokenEnd>* ends = nullptr) const;
  /// Whether a cut between these bytes could break a token, or change what it does to its neighbours.
  bool may_touch(unsigned char left, unsigned char right) const {
    return last_bytes_[left] || inner_pairs_[left << 8 | right] || word_first_bytes_[right];
  }

 private:
  std::vector<AddedToken> nodes_{1};              // of a trie; without an id where no token ends
  std::unordered_map<uint64_t, uint64_t> edges_;  // by node << 8 | byte
  std::bitset<256> first_bytes_, word_first_bytes_, last_bytes_;
  std::bitset<65536> inner_pairs_;
};

/// The JSON files of a tokenizer's folder. One that is missing is an empty object.
struct TokenizerFiles {
  JsonField tokenizer;                   ///< tokenizer.json
  JsonField config;                      ///< tokenizer_config.json
  JsonField special_tokens;              ///< special_tokens_map.json
  JsonField added_tokens;                ///< added_tokens.json
  std::vector<std::string> more_tokens;  ///< model.add_tokens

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
  bool special = true;
  bool is_requested = false;  ///< It is one of TokenizerFiles::more_tokens.
};

/// The added tokens of tokenizer.json, and then those that Transformers adds from the files beside it, in its order.
std::vector<DeclaredToken> declared_tokens(const TokenizerFiles& files);

}  // namespace braid::tokenizer
