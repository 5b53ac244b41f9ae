#include "data/tokenizer/added_tokens.h"

#include "data/tokenizer/unicode.h"

namespace braid::tokenizer {
namespace {

uint64_t byte_at(std::string_view text, size_t at) { return static_cast<unsigned char>(text[at]); }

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
                        const std::function<void(std::string_view)>& visit) const {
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
  }
  if (done < text.size()) visit(text.substr(done));
}

}  // namespace braid::tokenizer
