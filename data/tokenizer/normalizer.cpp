#include "data/tokenizer/normalizer.h"

#include "data/tokenizer/regex.h"
#include "data/tokenizer/steps.h"

namespace braid::tokenizer {

Normalizer::Normalizer(const JsonField& field) {
  for (const JsonField& step : steps_of(field, "normalizers")) steps_.push_back(read_step(step));
}

Normalizer::Step Normalizer::read_step(const JsonField& step) {
  const std::string type = step["type"].text();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return [composed = type.ends_with('C'), compatible = type[2] == 'K'](std::string_view text, bool) {
      return normal_form(text, composed, compatible);
    };
  }
  if (type == "Lowercase") return [](std::string_view text, bool) { return lowercase(text); };
  if (type == "Prepend") {
    moves_start_ = true;
    return [prefix = step["prepend"].text()](std::string_view text, bool continues) {
      return std::string(continues || text.empty() ? "" : prefix).append(text);
    };
  }
  if (type == "Strip") {
    const bool left = step["strip_left"].flag();
    moves_start_ |= left;
    return [left, right = step["strip_right"].flag()](std::string_view text, bool continues) {
      if (left && !continues) text = trim_start(text);
      return std::string(right ? trim_end(text) : text);
    };
  }
  if (type != "Replace") {
    step["type"].refuse("only NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace and Strip are supported");
  }

  const std::string content = step["content"].text();
  const JsonField literal = step["pattern"]["String"];
  moves_start_ |= content.empty();
  if (literal.present() && !literal.text().empty()) {
    const std::string pattern = literal.text();
    local_ &= first_character(pattern).bytes == pattern.size();
    return [pattern, content](std::string_view text, bool) { return replace_all(text, pattern, content); };
  }
  local_ = false;
  return [regex = Regex(step["pattern"]), content](std::string_view text, bool) {
    std::string result;
    regex.split(text, [&](std::string_view part, bool matched) { result += matched ? content : part; });
    return result;
  };
}

std::string_view Normalizer::apply(std::string_view text, bool continues, std::string& buffer) const {
  for (const Step& step : steps_) text = buffer = step(text, continues);
  return text;
}

}  // namespace braid::tokenizer
