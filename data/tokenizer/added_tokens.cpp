#include "data/tokenizer/added_tokens.h"

#include <charconv>
#include <map>

#include "data/tokenizer/steps.h"
#include "data/tokenizer/unicode.h"

namespace braid::tokenizer {
namespace {

uint64_t byte_at(std::string_view text, size_t at) { return static_cast<unsigned char>(text[at]); }

DeclaredToken read_declaration(const JsonField& token, bool normalized_by_default) {
  if (token.is_text()) return {.content = token.text(), .normalized = normalized_by_default, .place = token};
  return {.content = token["content"].text(),
          .matching = {.single_word = flag_or(token["single_word"], false),
                       .lstrip = flag_or(token["lstrip"], false),
                       .rstrip = flag_or(token["rstrip"], false)},
          .normalized = flag_or(token["normalized"], normalized_by_default),
          .place = token,
          .special = flag_or(token["special"], true)};
}

std::vector<DeclaredToken> read_special_tokens(const TokenizerFiles& files) {
  std::vector<DeclaredToken> tokens;
  for (const std::string role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    const JsonField token = files.special(role + "_token");
    if (!token.present()) continue;
    tokens.push_back(read_declaration(token, false));
    tokens.back().may_be_new = role != "eos";  // every document ends on it, so a slip of the pen must not become one
  }
  for (const char* name : {"additional_special_tokens", "extra_special_tokens"}) {
    const JsonField list = files.special(name);
    if (!list.is_list()) continue;
    for (const JsonField& token : list.items()) tokens.push_back(read_declaration(token, false));
  }
  for (const std::string& token : files.more_tokens)
    tokens.push_back({.content = token, .place = files.config, .is_requested = true});
  return tokens;
}

std::vector<DeclaredToken> read_added_tokens_decoder(const JsonField& decoder) {
  std::vector<DeclaredToken> tokens;
  for (const auto& [key, token] : decoder.members()) {
    int64_t id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) token.refuse("its key must be the token's id");
    tokens.push_back(read_declaration(token, !flag_or(token["special"], false)));
    tokens.back().id = id;
  }
  return tokens;
}

// The file that did the work of added_tokens_decoder in folders from before Transformers 4.34.
std::vector<DeclaredToken> read_added_tokens_file(const JsonField& file, const std::vector<DeclaredToken>& special) {
  std::vector<DeclaredToken> tokens;
  for (const auto& [content, id] : file.members()) {
    const bool is_special = std::ranges::count(special, content, &DeclaredToken::content) > 0;
    tokens.push_back(
        {.content = content, .normalized = !is_special, .id = id.integer(), .place = id, .special = is_special});
  }
  return tokens;
}

}  // namespace

void AddedTokens::add(std::string_view content, AddedToken token) {
  if (content.empty()) return;
  uint64_t node = 0;
  for (size_t at = 0; at < content.size(); ++at) {
    node = edges_.try_emplace(node << 8 | byte_at(content, at), nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
    if (at > 0) inner_pairs_.set(byte_at(content, at - 1) << 8 | byte_at(content, at));
  }
  if (nodes_[node].id < 0) nodes_[node] = token;
  first_bytes_.set(byte_at(content, 0));
  if (token.single_word) word_first_bytes_.set(byte_at(content, 0));
  last_bytes_.set(byte_at(content, content.size() - 1));
}

void AddedTokens::split(std::string_view text, std::vector<int32_t>& ids,
                        const std::function<void(std::string_view)>& visit, std::vector<TokenEnd>* ends) const {
  size_t done = 0;
  for (size_t begin = 0; begin < text.size() && !edges_.empty(); ++begin) {
    if (!first_bytes_[byte_at(text, begin)]) continue;
    const AddedToken* token = nullptr;
    size_t end = 0;
    for (uint64_t node = 0, at = begin; at < text.size(); ++at) {
      const auto edge = edges_.find(node << 8 | byte_at(text, at));
      if (edge == edges_.end()) break;
      node = edge->second;
      if (nodes_[node].id < 0) continue;
      token = &nodes_[node];
      end = at + 1;
    }
    if (token == nullptr) continue;

    std::string_view before = text.substr(0, begin);
    const std::string_view after = text.substr(end);
    begin = end - 1;
    if (token->single_word &&
        (is_word_character(last_character(before).code) || is_word_character(first_character(after).code))) {
      continue;
    }
    before.remove_prefix(std::min(done, before.size()));
    if (token->lstrip) before = trim_end(before);
    if (!before.empty()) visit(before);
    ids.push_back(token->id);
    done = token->rstrip ? text.size() - trim_start(after).size() : end;
    if (ends != nullptr) ends->push_back({end, ids.size(), done});
  }
  if (done < text.size()) visit(text.substr(done));
}

JsonField TokenizerFiles::special(const std::string& name) const {
  return config[name].present() ? config[name] : special_tokens[name];
}

std::vector<DeclaredToken> declared_tokens(const TokenizerFiles& files) {
  std::vector<DeclaredToken> tokens;
  std::map<std::string, size_t> index_of;
  if (const JsonField list = files.tokenizer["added_tokens"]; list.present()) {
    for (const JsonField& token : list.items()) {
      DeclaredToken& declared = tokens.emplace_back(read_declaration(token, false));
      declared.place = token["id"];
      declared.id = declared.place.integer();
      index_of.emplace(declared.content, tokens.size() - 1);
    }
  }

  const std::vector<DeclaredToken> special = read_special_tokens(files);
  const JsonField decoder = files.config["added_tokens_decoder"];
  std::vector<DeclaredToken> numbered =
      decoder.present() ? read_added_tokens_decoder(decoder) : read_added_tokens_file(files.added_tokens, special);
  std::ranges::sort(numbered, {}, &DeclaredToken::id);
  for (const DeclaredToken& token : numbered) {
    const auto [known, is_new] = index_of.emplace(token.content, tokens.size());
    if (is_new) {
      tokens.push_back(token);
    } else if (decoder.present()) {  // it keeps the id of tokenizer.json, but is matched as this file says
      tokens[known->second].matching = token.matching;
      tokens[known->second].normalized = token.normalized;
    }
  }
  for (const DeclaredToken& token : special) {
    const auto [known, is_new] = index_of.emplace(token.content, tokens.size());
    if (is_new) tokens.push_back(token);
    tokens[known->second].special = true;
  }
  return tokens;
}

}  // namespace braid::tokenizer
