#include "data/tokenizer/pre_tokenizer.h"

#include <algorithm>
#include <array>

namespace braid::tokenizer {
namespace {

// Those of GPT-2, Llama 3, Qwen2 and Mistral's Tekken. None looks behind, and they look ahead only after spaces.
constexpr std::array<std::string_view, 4> published_patterns{
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"};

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
        add_pattern(JsonField::parse(R"({"Regex": ")" + pattern + R"("})", "GPT-2's pattern"));
      }
    } else if (type == "Split") {
      if (step["behavior"].text() != "Isolated") step["behavior"].refuse("only Isolated is supported");
      add_pattern(step["pattern"]);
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

void PreTokenizer::add_pattern(const JsonField& pattern) {
  const bool published = pattern["Regex"].present() && std::ranges::count(published_patterns, pattern["Regex"].text());
  steps_.push_back({.kind = Step::Kind::pattern, .regex = Regex(pattern), .published = published});
}

bool PreTokenizer::marks_only_first() const { return std::ranges::count(steps_, Prepend::first, &Step::prepend) > 0; }

void PreTokenizer::split(size_t index, std::string_view text, Start start, const Visit& visit) const {
  if (index == steps_.size()) return visit(text);
  const Step& step = steps_[index];
  const auto pass_on = [&](std::string_view part) { split(index + 1, part, std::exchange(start, Start::word), visit); };

  if (step.kind == Step::Kind::pattern) {
    step.regex->split(text, [&](std::string_view part, bool) { pass_on(part); });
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
