#include "data/chat/chat_template.h"

#include <algorithm>
#include <ctime>

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <braid/core/text.h>
#include "config/fields.h"
#include "config/spelling.h"
#include "core/check.h"
#include "core/checksum.h"
#include "data/chat/loss_mask.h"
#include "io/folders.h"
#include "io/text_file.h"

namespace braid {
namespace {

using std::string_view;

constexpr string_view plain_chatml = R"({%- for turn in messages -%}
  {{- '<|im_start|>' ~ turn.role ~ '\n' ~ turn.content ~ '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|im_start|>assistant\n' -}}
{%- endif -%})";

constexpr string_view plain_llama3 = R"({{- '<|begin_of_text|>' -}}
{%- for turn in messages -%}
  {{- '<|start_header_id|>' ~ turn.role ~ '<|end_header_id|>\n\n' ~ (turn.content | trim) ~ '<|eot_id|>' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|start_header_id|>assistant<|end_header_id|>\n\n' -}}
{%- endif -%})";

std::string plain_template(string_view source, const std::vector<string_view>& markers, const Tokenizer& tokenizer,
                           const Config& config) {
  std::vector<string_view> missing;
  std::ranges::copy_if(markers, std::back_inserter(missing),
                       [&](string_view token) { return !tokenizer.id_of(token); });
  require<ConfigError>(missing.empty(), R"({}: {} has no token {}; add what it lacks, with 'model.add_tokens=["{}"]')",
                       config.locate("data.chat_template"), tokenizer.path().string(), settings::join(missing, "or"),
                       fmt::join(missing, R"(", ")"));
  return std::string(source);
}

std::map<std::string, Tokenizer::TemplateSource> choose_templates(const Tokenizer& tokenizer, const Config& config) {
  if (!config.data.chat_template) {
    require<ConfigError>(!tokenizer.chat_templates().empty(),
                         "{}: the files beside it have no chat template; set data.chat_template to chatml, llama3 or a "
                         "Jinja file",
                         tokenizer.path().string());
    return tokenizer.chat_templates();
  }
  const std::string& name = *config.data.chat_template;
  std::string source;
  if (name == "chatml") {
    source = plain_template(plain_chatml, {"<|im_start|>", "<|im_end|>"}, tokenizer, config);
  } else if (name == "llama3") {
    source =
        plain_template(plain_llama3, {"<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"},
                       tokenizer, config);
  } else {
    require<ConfigError>(is_present(name), "{}: {} does not exist; give chatml, llama3 or a Jinja file",
                         config.locate("data.chat_template"), name);
    source = read_text_file(name, jinja::most_template_bytes, TextReader::Keep::nothing);
  }
  return {{"default", {std::move(source), name}}};
}

// A slip such as "asistant" would be written like any role, and never trained.
void require_known_roles(const Chat& chat, const jinja::Template& program) {
  constexpr std::array<string_view, 5> usual{"system", "developer", "user", "assistant", "tool"};
  for (const Message& message : chat.messages) {
    if (std::ranges::count(usual, message.role) > 0 || (!message.role.empty() && program.mentions(message.role)))
      continue;
    fail<DataError>(R"(message {} has the role "{}", which the chat template does not know; use {})",
                    &message - chat.messages.data() + 1, settings::excerpt(message.role),
                    settings::join({usual.begin(), usual.end()}, "or"));
  }
}

}  // namespace

struct ChatTemplate::Variant {
  Variant(Transcriber transcriber, const Tokenizer& tokenizer, std::optional<int32_t> eos)
      : transcriber(std::move(transcriber)), mask(this->transcriber, tokenizer, eos) {}

  Transcriber transcriber;
  LossMask mask;
};

ChatTemplate::ChatTemplate(Tokenizer tokenizer, std::optional<int32_t> eos, const Config& config)
    : tokenizer_(std::move(tokenizer)), unrendered_(config.data.unrendered) {
  const std::string date = config.data.template_date.value_or(today());
  jinja::Context context{.today = settings::parse_date(date).value()};
  std::map<std::string, std::string> tokens = tokenizer_.named_tokens();
  if (eos) tokens["eos_token"] = tokenizer_.name_of(*eos);
  for (const auto& [name, token] : tokens) context.variables.emplace_back(name, token);

  for (const auto& [name, source] : choose_templates(tokenizer_, config)) {
    sources_[name] = source.text;
    variants_[name] =
        std::make_shared<const Variant>(Transcriber({source.text, source.place}, context), tokenizer_, eos);
    stamp_ += fmt::format("{} {} ", name, checksum_of(source.text));
  }
  stamp_ += fmt::format("{} {}", unrendered_ == Unrendered::drop ? "drop" : "whole", reads_date() ? date : "");
}

// As in Transformers, an argument may name the template, and otherwise a chat with tools prefers "tool_use".
const ChatTemplate::Variant& ChatTemplate::variant_for(const Chat& chat) const {
  const auto chosen =
      std::ranges::find_if(chat.arguments, [](const auto& given) { return given.first.is("chat_template"); });
  const std::string name = chosen != chat.arguments.end()                          ? chosen->second.bytes()
                           : chat.tools.is_set() && variants_.contains("tool_use") ? "tool_use"
                                                                                   : "default";
  const auto variant = variants_.find(name);
  require<DataError>(variant != variants_.end(), R"({} has no chat template named "{}"; set data.chat_template)",
                     tokenizer_.path().native(), settings::excerpt(name));
  require_known_roles(chat, variant->second->transcriber.program);
  return *variant->second;
}

ChatTemplate::Encoded ChatTemplate::encode(const Chat& chat) const {
  const Variant& variant = variant_for(chat);
  const Transcript transcript(variant.transcriber, chat);
  Encoded encoded;
  for (const auto& [kind, what] : transcript.omissions()) {
    require<DataError>(kind == Omission::earlier_reasoning || unrendered_ == Unrendered::drop,
                       "the chat template never writes {}; choose another with data.chat_template, or set "
                       "data.unrendered=drop to train without that",
                       what);
    ++encoded.omissions[kind];
  }

  const LossMask::Answers answers = variant.mask.find(transcript);
  encoded.answers = tokenizer_.encode_with_ranges(transcript.text().bytes(), answers.bytes, encoded.ids);
  if (answers.missing_stop) {
    encoded.ids.push_back(*answers.missing_stop);
    encoded.answers.back().end = std::ssize(encoded.ids);
  }
  return encoded;
}

std::vector<int32_t> ChatTemplate::encode_prompt(const Chat& chat) const {
  std::vector<int32_t> ids;
  tokenizer_.encode(Transcript(variant_for(chat).transcriber, chat, /*generation_prompt=*/true).text().bytes(), ids);
  return ids;
}

std::vector<int32_t> ChatTemplate::stops() const {
  std::vector<int32_t> ids;
  for (const auto& [name, variant] : variants_) {
    std::ranges::copy_if(variant->mask.stops(), std::back_inserter(ids),
                         [&](int32_t id) { return std::ranges::count(ids, id) == 0; });
  }
  return ids;
}

bool ChatTemplate::is_tokenizers_own() const {
  return std::ranges::equal(sources_, tokenizer_.chat_templates(), [](const auto& used, const auto& own) {
    return used.first == own.first && used.second == own.second.text;
  });
}

bool ChatTemplate::mentions(string_view variable) const {
  return std::ranges::any_of(variants_,
                             [&](const auto& named) { return named.second->transcriber.program.mentions(variable); });
}

std::string today() { return fmt::format("{:%Y-%m-%d}", fmt::localtime(std::time(nullptr))); }

std::vector<std::string> describe(const OmissionCounts& omissions) {
  constexpr std::array names{
      "the reasoning of earlier turns", "reasoning", "tools", "tool calls", "messages", "template arguments"};
  std::vector<std::string> notes;
  for (size_t kind = 0; kind < names.size(); ++kind) {
    if (const int64_t count = omissions.chats[kind]; count > 0)
      notes.push_back(fmt::format("the chat template leaves {} out of {}", names[kind], counted(count, "chat")));
  }
  return notes;
}

}  // namespace braid
