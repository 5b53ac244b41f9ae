#include "data/tokenizer/bpe.h"

#include <algorithm>

#include "core/check.h"
#include "data/tokenizer/steps.h"
#include "data/tokenizer/unicode.h"

namespace braid::tokenizer {
namespace {

uint64_t pair_of(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

void refuse_other_models(const JsonField& model) {
  if (!model.present()) model.refuse("a tokenizer.json has one");
  if (model["type"].present() && model["type"].text() != "BPE") model["type"].refuse("only BPE is supported");
  if (!model["merges"].present()) model["merges"].refuse("only BPE is supported, not WordPiece, Unigram or WordLevel");
  if (model["dropout"].present() && model["dropout"].number() > 0) model["dropout"].refuse("it is not supported");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[affix].present() && !model[affix].text().empty()) model[affix].refuse("it is not supported");
  }
}

}  // namespace

Bpe::Bpe(const JsonField& model) {
  refuse_other_models(model);
  const auto vocabulary = model["vocab"].members();
  for (const auto& [token, field] : vocabulary) {
    const auto id = static_cast<int32_t>(field.integer(0, std::ssize(vocabulary) + 65535));  // ids may have gaps
    if (id >= std::ssize(tokens_)) tokens_.resize(id + 1);
    if (!tokens_[id].empty()) field.refuse("another token has that id");
    tokens_[id] = token;
    ids_.emplace(token, id);
    if (const Character first = first_character(token); first.bytes > 0 && first.bytes == token.size()) {
      if (first.code >= characters_.size()) characters_.resize(first.code + 1, -1);
      characters_[first.code] = id;
    }
  }
  read_merges(model["merges"]);

  const bool falls_back = flag_or(model["byte_fallback"], false);
  for (int byte = 0; byte < 256; ++byte) fallback_[byte] = falls_back ? id_of(fallback_token(byte)).value_or(-1) : -1;
  if (model["unk_token"].present()) {
    unknown_ = id_of(model["unk_token"].text());
    if (!unknown_) model["unk_token"].refuse("the vocabulary has no such token");
  }
  fuse_unknown_ = flag_or(model["fuse_unk"], false);
  ignore_merges_ = flag_or(model["ignore_merges"], false);
}

void Bpe::read_merges(const JsonField& merges) {
  uint32_t rank = 0;
  for (const JsonField& merge : merges.items()) {
    std::vector<std::string> parts;
    if (merge.is_list()) {
      for (const JsonField& part : merge.items()) parts.push_back(part.text());
    } else {
      const std::string line = merge.text();
      if (line.starts_with("#version")) continue;
      if (const size_t space = line.find(' '); space != std::string::npos) {
        parts = {line.substr(0, space), line.substr(space + 1)};
      }
    }
    if (parts.size() != 2 || parts[0].empty() || parts[1].empty()) merge.refuse("must be two tokens");
    const auto id = [&](const std::string& token) {
      const std::optional<int32_t> found = id_of(token);
      if (!found) merge.refuse(fmt::format("\"{}\" is not in the vocabulary", token));
      return *found;
    };
    const uint64_t pair = pair_of(id(parts[0]), id(parts[1]));
    merges_[pair] = {rank++, id(parts[0] + parts[1])};
    joined_.insert(pair_of(last_character(parts[0]).code, first_character(parts[1]).code));
  }
}

std::optional<int32_t> Bpe::id_of(std::string_view token) const {
  const auto found = ids_.find(std::string(token));
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

bool Bpe::separates(char32_t left, char32_t right) const {
  return !ignore_merges_ && id_of_character(left) >= 0 && id_of_character(right) >= 0 &&
         !joined_.contains(pair_of(left, right));
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const {
  if (const std::optional<int32_t> id = ignore_merges_ ? id_of(word) : std::nullopt) return ids.push_back(*id);
  require<DataError>(word.size() < INT32_MAX, "the text has a word of {} bytes, but the limit is 2 GiB", word.size());
  spell(word, scratch.symbols);
  merge(scratch);
  for (const Scratch::Symbol& symbol : scratch.symbols) {
    if (symbol.id >= 0) ids.push_back(symbol.id);
  }
}

// As in the `tokenizers` library, an unknown token waits for the next known character, even past fallback bytes, and
// a character is dropped if nothing can stand for it.
void Bpe::spell(std::string_view word, std::vector<Scratch::Symbol>& symbols) const {
  symbols.clear();
  const auto add = [&](int32_t id) {
    const auto position = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, position - 1, position + 1});
  };
  bool unknown_waits = false;
  while (!word.empty()) {
    const Character character = first_character(word);
    const std::string_view bytes = word.substr(0, character.bytes);
    if (const int32_t id = id_of_character(character.code); id >= 0) {
      if (std::exchange(unknown_waits, false)) add(*unknown_);
      add(id);
    } else if (std::ranges::all_of(bytes, [&](unsigned char byte) { return fallback_[byte] >= 0; })) {
      for (const unsigned char byte : bytes) add(fallback_[byte]);
    } else if (unknown_) {
      if (std::exchange(unknown_waits, true) && !fuse_unknown_) add(*unknown_);
    }
    word.remove_prefix(character.bytes);
  }
  if (unknown_waits) add(*unknown_);
}

void Bpe::merge(Scratch& scratch) const {
  std::vector<Scratch::Symbol>& symbols = scratch.symbols;
  std::vector<uint64_t>& queue = scratch.queue;
  const auto count = static_cast<int32_t>(symbols.size());
  const auto merge_at = [&](int32_t position) -> const Merge* {
    if (position < 0 || symbols[position].id < 0 || symbols[position].next == count) return nullptr;
    const auto found = merges_.find(pair_of(symbols[position].id, symbols[symbols[position].next].id));
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto offer = [&](int32_t position) {
    if (const Merge* merge = merge_at(position)) {
      queue.push_back(pair_of(merge->rank, position));
      std::ranges::push_heap(queue, std::greater());
    }
  };

  queue.clear();
  for (int32_t position = 0; position < count; ++position) offer(position);
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const uint64_t entry = queue.back();
    queue.pop_back();
    const auto position = static_cast<int32_t>(entry);
    const Merge* merge = merge_at(position);
    if (merge == nullptr || merge->rank != entry >> 32) continue;  // one of the two has merged since

    Scratch::Symbol& left = symbols[position];
    Scratch::Symbol& right = symbols[left.next];
    left.id = merge->id;
    left.next = right.next;
    right.id = -1;
    if (left.next < count) symbols[left.next].previous = position;
    offer(left.previous);
    offer(position);
  }
}

}  // namespace braid::tokenizer
