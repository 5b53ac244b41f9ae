#include "data/tokenizer/decoder.h"

#include "data/tokenizer/byte_level.h"
#include "data/tokenizer/steps.h"

namespace braid::tokenizer {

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
