#include "data/tokenizer/pre_tokenizer.h"

#include <algorithm>
#include <array>

namespace braid::tokenizer {
namespace {

// Those of GPT-2, Llama 3, Qwen2, Mistral's Tekken and Phi-4-mini. None looks behind, and they look ahead only after
// spaces. Each matches every character.
constexpr std::array<std::string_view, 5> published_patterns{
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"};

bool is_number(char32_t code) {
  return code < 0x80 ? code >= '0' && code <= '9' : category_of(code) == Category::number;
}

bool digits_split(char32_t left, char32_t right, bool individual) {
  return individual ? is_number(left) || is_number(right) : is_number(left) != is_number(right);
}

}  // namespace

bool always_ends_word(char32_t left, char32_t right) {
  const Category before = category_of(left);
  if (right == ' ') return before != Category::space;
  // Most new letters come above U+FFFF, and PCRE2 may know fewer of them than utf8proc does.
  if ((before != Category::letter && before != Category::number) || left > 0xFFFF || right > 0xFFFF) return false;
  const Category after = category_of(right);
  return after != before && after != Category::mark && after != Category::unassigned;
}

PreTokenizer::PreTokenizer(const JsonField& field) {
  for (const JsonField& step : steps_of(field, "pretokenizers")) {
    const std::string type = step["type"].text();
    if (byte_level_) step["type"].refuse("no step may follow ByteLevel");
    if (type == "ByteLevel") {
      byte_level_ = true;
      if (step["add_prefix_space"].flag()) {
        steps_.push_back({.kind = Step::Kind::spaces, .space = " ", .prepend = Prepend::always});
      }
      if (flag_or(step["use_regex"], true)) {
        const std::string pattern = replace_all(published_patterns[0], "\\", "\\\\");
        add_pattern(JsonField::parse(R"({"Regex": ")" + pattern + R"("})", "GPT-2's pattern"), Behavior::isolated,
                    false);
      }
    } else if (type == "Split") {
      add_pattern(step["pattern"], read_behavior(step["behavior"]), flag_or(step["invert"], false));
    } else if (type == "Digits") {
      steps_.push_back({.kind = Step::Kind::digits, .splits = step["individual_digits"].flag()});
    } else if (type == "Metaspace") {
      steps_.push_back({.kind = Step::Kind::spaces,
                        .splits = flag_or(step["split"], true),
                        .space = one_character(step["replacement"]),
                        .prepend = prepend_scheme(step)});
    } else {
      step["type"].refuse("only ByteLevel, Split, Digits and Metaspace are supported");
    }
  }
}

PreTokenizer::Behavior PreTokenizer::read_behavior(const JsonField& field) {
  const std::string name = field.text();
  if (name == "Isolated") return Behavior::isolated;
  if (name == "Removed") return Behavior::removed;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  field.refuse("must be Isolated, Removed, MergedWithPrevious, MergedWithNext or Contiguous");
}

void PreTokenizer::add_pattern(const JsonField& pattern, Behavior behavior, bool inverted) {
  Step step{.kind = Step::Kind::pattern, .regex = Regex(pattern), .behavior = behavior, .inverted = inverted};
  if (pattern["String"].present()) {
    const std::string literal = pattern["String"].text();
    const Character first = first_character(literal);
    if (!inverted && first.bytes > 0 && first.bytes == literal.size()) step.character = first.code;
  } else if (behavior == Behavior::isolated || (behavior == Behavior::removed && inverted)) {  // a word for each match
    step.published = std::ranges::count(published_patterns, pattern["Regex"].text()) > 0;
    step.keeps_suffixes = pattern["Regex"].text() == published_patterns.back();
  }
  steps_.push_back(std::move(step));
}

void PreTokenizer::split_by_pattern(const Step& step, std::string_view text,
                                    const std::function<void(std::string_view, bool)>& visit) {
  if (step.behavior == Behavior::isolated || step.behavior == Behavior::removed) {
    return step.regex->split(text, [&](std::string_view part, bool matched) {
      visit(part, step.behavior == Behavior::isolated || matched == step.inverted);
    });
  }
  std::string_view word = text.substr(0, 0);
  std::optional<bool> last_matched;
  const auto add = [&](std::string_view part, bool matched) {
    const bool delimiter = matched != step.inverted;
    const bool joins = step.behavior == Behavior::contiguous
                           ? last_matched == matched
                           : last_matched != matched && delimiter == (step.behavior == Behavior::merged_with_previous);
    if (!joins && !word.empty()) visit(word, true);
    word = joins ? std::string_view(word.data(), word.size() + part.size()) : part;
    last_matched = matched;
  };
  step.regex->split(text, [&](std::string_view part, bool matched) {
    if (!matched && last_matched == false) add(part.substr(0, 0), true);  // an empty match lay between the two
    add(part, matched);
  });
  if (!word.empty()) visit(word, true);
}

bool PreTokenizer::marks_only_first() const { return std::ranges::count(steps_, Prepend::first, &Step::prepend) > 0; }

void PreTokenizer::split(size_t index, std::string_view text, Start start, const Visit& visit) const {
  if (index == steps_.size()) return visit(text);
  const Step& step = steps_[index];
  const auto pass_on = [&](std::string_view part) { split(index + 1, part, std::exchange(start, Start::word), visit); };

  if (step.kind == Step::Kind::pattern) {
    split_by_pattern(step, text, [&](std::string_view part, bool kept) {
      if (kept) pass_on(part);
      start = Start::word;
    });
  } else if (step.kind == Step::Kind::digits) {
    size_t begin = 0;
    char32_t left = 0;
    for (size_t at = 0; at < text.size();) {
      const auto byte = static_cast<unsigned char>(text[at]);
      const Character right = byte < 0x80 ? Character{byte, 1} : first_character(text.substr(at));
      if (at > 0 && digits_split(left, right.code, step.splits)) {
        pass_on(text.substr(begin, at - begin));
        begin = at;
      }
      left = right.code;
      at += right.bytes;
    }
    pass_on(text.substr(begin));
  } else {
    std::string marked = replace_all(text, " ", step.space);
    const bool prepends = (step.prepend == Prepend::always && start != Start::cut) ||
                          (step.prepend == Prepend::first && start == Start::document);
    if (prepends && !marked.starts_with(step.space)) marked.insert(0, step.space);
    for (std::string_view rest = marked; !rest.empty();) {
      const std::string_view word = step.splits ? rest.substr(0, rest.find(step.space, 1)) : rest;
      pass_on(word);
      rest.remove_prefix(word.size());
    }
  }
}

PreTokenizer::Seam PreTokenizer::seam(char32_t& left, char32_t& right) const {
  if (std::ranges::count(steps_, Step::Kind::spaces, &Step::kind) > 1) return Seam::unknown;
  // A later step would put a space before a new word, but not after a cut. The two agree only where there is one.
  for (size_t index = 1; index < steps_.size(); ++index) {
    if (steps_[index].prepend == Prepend::always && right != ' ') return Seam::unknown;
  }
  for (const Step& step : steps_) {
    if (step.kind == Step::Kind::pattern) {
      if (step.character && step.character != left && step.character != right) continue;
      if (step.keeps_suffixes && right == '\'') return Seam::unknown;
      return step.published && always_ends_word(left, right) ? Seam::split : Seam::unknown;
    }
    if (step.kind == Step::Kind::digits) {
      if (digits_split(left, right, step.splits)) return Seam::split;
    } else {
      const char32_t space = first_character(step.space).code;
      if (left == ' ') left = space;
      if (right == ' ') right = space;
      if (step.splits && right == space) return Seam::split;
    }
  }
  return Seam::joined;
}

}  // namespace braid::tokenizer
