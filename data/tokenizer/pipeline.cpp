#include "data/tokenizer/pipeline.h"

#include <fmt/core.h>

#include "data/tokenizer/steps.h"
#include "data/tokenizer/unicode.h"

namespace braid::tokenizer {

Pipeline::Pipeline(const TokenizerFiles& files)
    : bpe_(files.tokenizer["model"]),
      normalizer_(files.tokenizer["normalizer"]),
      pre_tokenizer_(files.tokenizer["pre_tokenizer"]),
      tokens_(bpe_.tokens()) {
  if (pre_tokenizer_.marks_only_first() && normalizer_.moves_start()) {
    files.tokenizer["normalizer"].refuse(
        "one that adds or removes text at the start is not supported with prepend_scheme first");
  }
  add_tokens(declared_tokens(files));
}

void Pipeline::add_tokens(const std::vector<DeclaredToken>& tokens) {
  int64_t next_id = bpe_.size();
  for (const DeclaredToken& declared : tokens) {
    const std::string& content = declared.content;
    if (content.empty() || (!declared.may_be_new && !id_of(content))) continue;
    // The library numbers them itself, whatever the file says. A model can fit only one of two numberings.
    const auto id = static_cast<int32_t>(id_of(content).value_or(next_id));
    if (declared.id.value_or(id) != id) {
      declared.place.refuse(
          fmt::format("the tokens before it give {} the id {}; correct the file, or download it again", content, id));
    }
    if (declared.is_requested && !id_of(content)) new_ids_.push_back(id);
    next_id = std::max<int64_t>(next_id, id + 1);
    if (id >= vocab()) tokens_.resize(id + 1);
    tokens_[id] = content;
    added_ids_.emplace(content, id);
    added_.emplace(id, declared);

    AddedToken token = declared.matching;
    token.id = id;
    if (declared.normalized) {
      std::string buffer;
      tokens_[id] = normalizer_.apply(content, false, buffer);
      normalized_tokens_.add(tokens_[id], token);
    } else {
      raw_tokens_.add(content, token);
    }
  }
}

std::optional<int32_t> Pipeline::id_of(std::string_view token) const {
  const auto added = added_ids_.find(token);
  return added == added_ids_.end() ? bpe_.id_of(token) : added->second;
}

void Pipeline::encode(std::string_view text, bool continues, std::vector<int32_t>& ids) const {
  encode(text, continues ? Start::cut : Start::document, ids, nullptr);
}

// The text up to a range's edge is encoded again by itself, from the last added token on. Its ids are those of the
// whole text, up to a token that spans the edge.
std::vector<Range> Pipeline::encode_with_ranges(std::string_view text, std::span<const Range> bytes,
                                                std::vector<int32_t>& ids) const {
  std::vector<TokenEnd> ends{{0, ids.size()}};
  encode(text, Start::document, ids, &ends);
  const auto ids_before = [&](size_t edge, bool with_spanning) -> int64_t {
    const TokenEnd& last = std::ranges::upper_bound(ends, edge, {}, &TokenEnd::bytes)[-1];
    std::vector<int32_t> alone;
    encode(text.substr(0, edge).substr(std::min(last.next, edge)), last.bytes == 0 ? Start::document : Start::word,
           alone, nullptr);
    const auto [own, whole] = std::mismatch(alone.begin(), alone.end(), ids.begin() + last.ids, ids.end());
    return whole - ids.begin() + (with_spanning && own != alone.end() && whole != ids.end() ? 1 : 0);
  };
  std::vector<Range> ranges;
  for (const Range range : bytes) ranges.push_back({ids_before(range.begin, false), ids_before(range.end, true)});
  return ranges;
}

void Pipeline::encode(std::string_view text, Start first, std::vector<int32_t>& ids,
                      std::vector<TokenEnd>* ends) const {
  std::list<Workspace> borrowed;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) borrowed.splice(borrowed.begin(), idle_, idle_.begin());
  Workspace& workspace = borrowed.empty() ? borrowed.emplace_back() : borrowed.front();

  const PreTokenizer::Visit visit_word = [&](std::string_view word) { encode_word(word, workspace, ids); };
  const auto visit_stretch = [&](std::string_view stretch) {
    const Start start = stretch.data() != text.data() ? Start::word : first;
    const std::string_view normalized = normalizer_.apply(stretch, start == Start::cut, workspace.normalized);
    normalized_tokens_.split(normalized, ids, [&](std::string_view part) {
      pre_tokenizer_.split(part, part.data() == normalized.data() ? start : Start::word, visit_word);
    });
  };
  raw_tokens_.split(text, ids, visit_stretch, ends);

  const std::lock_guard lock(mutex_);
  idle_.splice(idle_.begin(), borrowed);
}

void Pipeline::encode_word(std::string_view word, Workspace& workspace, std::vector<int32_t>& ids) const {
  if (pre_tokenizer_.is_byte_level()) {
    return workspace.cache.append(word, ids, [&] { bpe_.encode(spell_bytes(word), workspace.scratch, ids); });
  }
  // Llama 2 and Mistral do not split text. Cutting it before the spaces that no merge crosses lets the cache work.
  constexpr std::string_view space = "▁";
  while (!word.empty()) {
    size_t end = word.find(space, 1);
    while (end != std::string_view::npos && !bpe_.separates(last_character(word.substr(0, end)).code, U'▁')) {
      end = word.find(space, end + 1);
    }
    const std::string_view part = word.substr(0, end);
    workspace.cache.append(part, ids, [&] { bpe_.encode(part, workspace.scratch, ids); });
    word.remove_prefix(part.size());
  }
}

size_t Pipeline::safe_cut(std::string_view text) const {
  if (!normalizer_.is_local()) return 0;
  for (size_t at = text.size(); at-- > 1;) {
    const Character right = first_character(text.substr(at));
    if (right.bytes == 0) continue;
    const Character left = last_character(text.substr(0, at));
    if (left.bytes == 0 || !always_ends_word(left.code, right.code)) continue;
    if (can_cut(text.substr(at - left.bytes, left.bytes), text.substr(at, right.bytes))) return at;
  }
  return 0;
}

// Follows two characters through each stage, none of which may let one side affect the other.
bool Pipeline::can_cut(std::string_view left, std::string_view right) const {
  if (raw_tokens_.may_touch(left.back(), right.front())) return false;

  std::string left_buffer, both_buffer;
  const std::string padded = fmt::format("{}{}.", left, right);  // the full stop keeps a space from being stripped
  const std::string_view both = normalizer_.apply(padded, true, both_buffer);
  left = normalizer_.apply(left, true, left_buffer);
  if (left.empty() || !both.starts_with(left) || both.size() < left.size() + 2) return false;
  right = both.substr(left.size());
  if (normalized_tokens_.may_touch(left.back(), right.front())) return false;

  char32_t before = last_character(left).code;
  char32_t after = first_character(right).code;
  if (category_of(before) == Category::space) return false;  // an added token might take it
  const PreTokenizer::Seam seam = pre_tokenizer_.seam(before, after);
  return seam == PreTokenizer::Seam::split ||
         (seam == PreTokenizer::Seam::joined && !pre_tokenizer_.is_byte_level() && bpe_.separates(before, after));
}

Decoder::Decoder(const JsonField& field) {
  if (!field.present())
    steps_.emplace_back([](std::string& token, bool first) { token.insert(token.begin(), first ? 0 : 1, ' '); });
  bool fused = false;  // later steps see the whole text as one token
  for (const JsonField& step : steps_of(field, "decoders")) {
    const std::string type = step["type"].text();
    if (fused && type != "Strip") step["type"].refuse("only Strip may follow Fuse or ByteLevel");
    if (type == "Fuse") {
      fused = true;
    } else if (type == "ByteLevel") {
      fused = true;
      steps_.emplace_back([](std::string& token, bool) { token = spelled_bytes(token).value_or(token); });
    } else if (type == "ByteFallback") {
      steps_.emplace_back([](std::string& token, bool) {
        if (const std::optional<char> byte = fallback_byte(token)) token = *byte;
      });
    } else if (type == "Replace") {
      const JsonField pattern = step["pattern"]["String"];
      if (!pattern.present() || pattern.text().empty()) pattern.refuse("a decoder can replace only a fixed string");
      steps_.emplace_back([from = pattern.text(), to = step["content"].text()](std::string& token, bool) {
        token = replace_all(token, from, to);
      });
    } else if (type == "Metaspace") {
      const bool prepended = prepend_scheme(step) != Prepend::never;
      steps_.emplace_back([prepended, space = one_character(step["replacement"])](std::string& token, bool first) {
        token = replace_all(token, space, first && prepended ? "" : " ");
      });
    } else if (type == "Strip") {
      if (step["stop"].integer() != 0) step["stop"].refuse("only 0 is supported");
      const int64_t count = step["start"].integer(0, 1);
      steps_.emplace_back([fused, count, content = one_character(step["content"])](std::string& token, bool first) {
        if ((first || !fused) && token.starts_with(content)) token.erase(0, count * content.size());
      });
    } else {
      step["type"].refuse("only ByteLevel, ByteFallback, Fuse, Metaspace, Replace and Strip are supported");
    }
  }
}

std::string Decoder::decode(std::string token, bool first) const {
  for (const auto& step : steps_) step(token, first);
  return token;
}

}  // namespace braid::tokenizer
