#pragma once

#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/bpe.h"
#include "data/tokenizer/normalizer.h"
#include "data/tokenizer/pre_tokenizer.h"
#include "io/json.h"

namespace braid::tokenizer {

/// The way from text to ids: added tokens, the normalizer, normalized added tokens, the pre-tokenizer, and BPE.
class Pipeline {
 public:
  explicit Pipeline(const TokenizerFiles& files);

  /// As Tokenizer's, for text that is known to be UTF-8.
  void encode(std::string_view text, bool continues, std::vector<int32_t>& ids) const;
  std::vector<Range> encode_with_ranges(std::string_view text, std::span<const Range> bytes,
                                        std::vector<int32_t>& ids) const;
  size_t safe_cut(std::string_view text) const;

  std::optional<int32_t> id_of(std::string_view token) const;
  /// Empty if there is none.
  std::string_view token(int32_t id) const { return id >= 0 && id < vocab() ? tokens_[id] : std::string_view(); }
  int64_t vocab() const { return std::ssize(tokens_); }
  /// By id.
  const std::map<int32_t, DeclaredToken>& added_tokens() const { return added_; }
  const std::vector<int32_t>& new_ids() const { return new_ids_; }

 private:
  struct Workspace {
    WordCache cache;
    Bpe::Scratch scratch;
    std::string normalized;
  };

  void add_tokens(const std::vector<DeclaredToken>& tokens);
  void encode(std::string_view text, Start first, std::vector<int32_t>& ids, std::vector<TokenEnd>* ends) const;
  void encode_word(std::string_view word, Workspace& workspace, std::vector<int32_t>& ids) const;
  bool can_cut(std::string_view left, std::string_view right) const;

  Bpe bpe_;  // first, so that another kind of tokenizer is refused for its model
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  AddedTokens raw_tokens_, normalized_tokens_;
  std::map<std::string, int32_t, std::less<>> added_ids_;
  std::map<int32_t, DeclaredToken> added_;
  std::vector<int32_t> new_ids_;
  std::vector<std::string> tokens_;  // by id

  mutable std::mutex mutex_;
  mutable std::list<Workspace> idle_;  // each call borrows one, so there are as many as ever ran at once
};

/// Turns tokens back into bytes, one at a time.
class Decoder {
 public:
  explicit Decoder(const JsonField& field);

  std::string decode(std::string token, bool first) const;

 private:
  std::vector<std::function<void(std::string& token, bool first)>> steps_;
};

}  // namespace braid::tokenizer
