#include "data/tokenizer/chat.h"

#include <algorithm>
#include <map>

#include "core/check.h"
#include "core/checksum.h"
#include "data/tokenizer/tokenizer.h"
#include "data/tokenizer/unicode.h"
#include "io/text_file.h"

namespace braid {
namespace {

using std::string_view;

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
  jinja = without_byte_order_mark(jinja);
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

/// See ChatTemplate's constructor.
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

/// A conversation is `start`, and for each message: open, role, close, gap, content, end, after.
struct Markers {
  string_view start, open, close, gap, end, after;
};

Markers markers_of(ChatKind kind) {
  if (kind == ChatKind::chatml) return {"", "<|im_start|>", "", "\n", "<|im_end|>", "\n"};
  return {"<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "\n\n", "<|eot_id|>", ""};
}

// Jinja's `trim`, for which the four separator controls are spaces too.
string_view trim(string_view text) {
  const auto is_separator = [](char byte) { return byte >= 0x1C && byte <= 0x1F; };
  while (!(text = tokenizer::trim_start(text)).empty() && is_separator(text.front())) text.remove_prefix(1);
  while (!(text = tokenizer::trim_end(text)).empty() && is_separator(text.back())) text.remove_suffix(1);
  return text;
}

string_view skip_newlines(string_view text) { return text.substr(std::min(text.find_first_not_of('\n'), text.size())); }

// Qwen3 drops the reasoning from answers before the last question, and gives the final answer a think block.
std::string with_thinking(string_view content, bool after_last_question, bool last) {
  constexpr string_view open = "<think>", close = "</think>";
  string_view reasoning;
  if (const size_t end = content.find(close); end != string_view::npos) {
    reasoning = content.substr(0, end);
    if (const size_t begin = reasoning.rfind(open); begin != string_view::npos) {
      reasoning.remove_prefix(begin + open.size());
    }
    reasoning = skip_newlines(reasoning.substr(0, reasoning.find_last_not_of('\n') + 1));
    content = skip_newlines(content.substr(content.rfind(close) + close.size()));
  }
  if (!after_last_question || (!last && reasoning.empty())) return std::string(content);
  return fmt::format("{}\n{}\n{}\n\n{}", open, reasoning, close, skip_newlines(content));
}

bool is_question(const Message& message) {
  return message.role == "user" &&
         !(message.content.starts_with("<tool_response>") && message.content.ends_with("</tool_response>"));
}

/// The messages as the template writes them.
std::vector<Message> rewrite(std::span<const Message> messages, const ChatFormat& format) {
  require<DataError>(!messages.empty(), "the conversation has no messages");
  size_t last_question = messages.size();
  for (size_t index = 0; index < messages.size(); ++index) {
    if (is_question(messages[index])) last_question = index;
  }

  std::vector<Message> turns;
  if (format.default_system && messages[0].role != "system") turns.push_back({"system", *format.default_system});
  for (size_t index = 0; index < messages.size(); ++index) {
    auto& [role, content] = turns.emplace_back(messages[index]);
    require<DataError>(role == "system" || role == "user" || role == "assistant",
                       "message {} has the role \"{}\", but only system, user and assistant are supported", index + 1,
                       role);
    if (format.kind == ChatKind::llama3) content = std::string(trim(content));
    if (format.thinks && role == "assistant") {
      content = with_thinking(content, index > last_question, index + 1 == messages.size());
    }
  }
  turns[0].content.insert(0, format.system_preamble);
  return turns;
}

}  // namespace

bool knows_chat_template(const Tokenizer& tokenizer) { return recognise(tokenizer.chat_template()).has_value(); }

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer, std::optional<ChatKind> kind)
    : ChatTemplate(tokenizer, chat_format_of(tokenizer, kind)) {}

ChatTemplate::ChatTemplate(Tokenizer tokenizer, ChatFormat format)
    : tokenizer_(std::move(tokenizer)), format_(std::move(format)) {
  const Markers markers = markers_of(format_.kind);
  for (const string_view marker : {markers.start, markers.open, markers.close, markers.end}) {
    require<ConfigError>(marker.empty() || tokenizer_.id_of(marker),
                         "{} has no token {}, which this chat template needs; use a chat model's tokenizer, or data "
                         "with a prompt and a completion",
                         tokenizer_.path().string(), marker);
  }
  end_of_turn_ = *tokenizer_.id_of(markers.end);
}

ChatTemplate::Encoded ChatTemplate::encode(std::span<const Message> messages, bool generation_prompt) const {
  const Markers markers = markers_of(format_.kind);
  const auto header = [&](string_view role) {
    return fmt::format("{}{}{}{}", markers.open, role, markers.close, markers.gap);
  };
  Encoded encoded;
  std::vector<int32_t> answer_header;
  tokenizer_.encode(header("assistant"), answer_header);

  // Each turn starts with an added token, which no other token crosses, so turns can be encoded apart.
  tokenizer_.encode(markers.start, encoded.ids);
  for (const auto& [role, content] : rewrite(messages, format_)) {
    const size_t begin = encoded.ids.size();
    tokenizer_.encode(fmt::format("{}{}{}{}", header(role), content, markers.end, markers.after), encoded.ids);
    encoded.answer.resize(encoded.ids.size());
    if (role != "assistant") continue;
    // A token that holds both the header's last newline and the answer's first counts as the answer's.
    const auto turn = std::span(encoded.ids).subspan(begin);
    const auto first = std::ranges::mismatch(turn, answer_header).in1;
    const auto end = std::find(turn.rbegin(), std::make_reverse_iterator(first), end_of_turn_).base();
    std::fill_n(encoded.answer.begin() + begin + (first - turn.begin()), end - first, true);
  }
  if (generation_prompt) encoded.ids.insert(encoded.ids.end(), answer_header.begin(), answer_header.end());
  encoded.answer.resize(encoded.ids.size());
  return encoded;
}

}  // namespace braid
