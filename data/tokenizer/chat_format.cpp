#include "data/tokenizer/chat_format.h"

#include <map>

#include "core/check.h"
#include "core/checksum.h"
#include "data/tokenizer/tokenizer.h"
#include "data/tokenizer/unicode.h"

namespace braid {
namespace {

/// What ChatTemplate does for a kind alone, as a template for Transformers.
std::string plain_template(ChatKind kind) {
  if (kind == ChatKind::chatml) {
    return R"({%- for turn in messages -%}
  {{- '<|im_start|>' ~ turn.role ~ '\n' ~ turn.content ~ '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|im_start|>assistant\n' -}}
{%- endif -%})";
  }
  return R"({{- '<|begin_of_text|>' -}}
{%- for turn in messages -%}
  {{- '<|start_header_id|>' ~ turn.role ~ '<|end_header_id|>\n\n' ~ (turn.content | trim) ~ '<|eot_id|>' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|start_header_id|>assistant<|end_header_id|>\n\n' -}}
{%- endif -%})";
}

// A template is a program, so only one that is known letter for letter is known to do what ChatTemplate does. The keys
// are checksums of the source, as recognise() leaves it.
std::map<std::string, ChatFormat> known_templates() {
  const ChatFormat chatml{ChatKind::chatml};
  const ChatFormat thinking{.kind = ChatKind::chatml, .thinks = true};
  const ChatFormat dated{ChatKind::llama3, "", "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n"};
  return {{"a04f41d813a07b13", chatml},              // plain ChatML
          {"0d6850922b3e41b2", chatml},              // SmolLM2 and Qwen2
          {"8aa1162b80a70c7a", chatml},              // Qwen2.5
          {"396a24fa8002acbb", chatml},              // Qwen2.5, as first released
          {"4372a702009a6e39", thinking},            // Qwen3
          {"5a33498785c53d45", thinking},            // Qwen3, as first released
          {"a04c0d765923822c", chatml},              // Qwen3-Instruct-2507
          {"84082b8ed515a279", thinking},            // Qwen3-Instruct-2507, as first released
          {"9799ad6e2dea0594", {ChatKind::llama3}},  // Llama 3
          {"da8ae4616203881a", dated},               // Llama 3.1
          {"ba28f0d41aa45594", dated}};              // Llama 3.2, which has this date where it has no clock
}

/// Removes a default system message from the source, since models that share a template differ in that.
std::optional<std::string> take_default_system(std::string& source) {
  constexpr std::string_view header = "<|im_start|>system\n";
  for (size_t at = 0; (at = source.find(header, at)) != std::string::npos;) {
    at += header.size();
    const size_t end = source.find("<|im_end|>", at);
    if (end == std::string::npos) break;
    if (end == at || source.find_first_of("'\"\\", at) < end) continue;  // it is no single, plain string
    std::string message = source.substr(at, end - at);
    // Qwen2.5 repeats it in the branch for tools.
    source = tokenizer::replace_all(source.erase(at, end - at), fmt::format("'{}'", message), "''");
    return message;
  }
  return std::nullopt;
}

std::optional<ChatFormat> recognise(std::string_view jinja) {
  for (const ChatKind kind : {ChatKind::chatml, ChatKind::llama3}) {
    if (jinja == plain_template(kind)) return ChatFormat{kind};
  }
  if (jinja.starts_with("\xEF\xBB\xBF")) jinja.remove_prefix(3);
  std::string source = tokenizer::replace_all(tokenizer::replace_all(jinja, "\r\n", "\n"), "\\n", "\n");
  if (source.ends_with('\n')) source.pop_back();  // as Jinja does
  const std::optional<std::string> default_system = take_default_system(source);

  const std::map<std::string, ChatFormat> templates = known_templates();
  const auto known = templates.find(checksum_of(source));
  if (known == templates.end()) return std::nullopt;
  ChatFormat format = known->second;
  if (default_system) format.default_system = default_system;
  return format;
}

}  // namespace

bool knows_chat_template(const Tokenizer& tokenizer) { return recognise(tokenizer.chat_template()).has_value(); }

ChatFormat chat_format_of(const Tokenizer& tokenizer, std::optional<ChatKind> kind) {
  std::optional<ChatFormat> own = recognise(tokenizer.chat_template());
  if (own && kind.value_or(own->kind) == own->kind) {
    own->jinja = tokenizer.chat_template();
    return *own;
  }
  require<ConfigError>(kind.has_value(),
                       "{}: {}; set data.chat_template to chatml or llama3 for the plain form of that template",
                       tokenizer.path().string(),
                       tokenizer.chat_template().empty()
                           ? "the files beside it have no chat template"
                           : "its chat template is none that Braid knows (those of SmolLM2, Qwen2 to 3 and Llama 3)");
  return {.kind = *kind, .jinja = plain_template(*kind)};
}

}  // namespace braid
