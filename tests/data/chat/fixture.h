#pragma once

#include "data/encoder.h"
#include "tests/support/errors.h"
#include "tests/support/letter_tokenizer.h"

namespace braid::test {

/// Writes everything that a chat may have, tersely. Reasoning stays only after the last question.
inline const std::string agent_template = R"(
{%- set state = namespace(question=-1) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set state.question = loop.index0 %}{% endif %}{% endfor %}
{%- for tool in tools or [] %}[tool {{ tool | tojson }}]{% endfor %}
{%- for m in messages %}
  {{- '<|im_start|>' ~ m.role ~ ':' }}
  {%- set thought = m.reasoning_content or (m.content.split('</think>')[0][7:] if '</think>' in m.content) %}
  {%- if thought and loop.index0 > state.question %}<think>{{ thought }}</think>
  {%- elif m.role == 'assistant' and enable_thinking is false %}<think></think>{% endif %}
  {{- m.content.split('</think>')[-1] }}
  {%- for call in m.tool_calls %}<call>{{ call.function.name }}{{ call.function.arguments | tojson }}</call>{% endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant:{{ '<think></think>' if enable_thinking is false }}{% endif %})";

class ChatTest : public testing::Test {
 protected:
  ChatTest() { config_.data.tokenizer = write_letter_tokenizer(folder_); }

  void use_template(const std::string& source) { folder_.write("letters/chat_template.jinja", source); }

  /// The text of a record's ids, with what the loss counts in ⟦ ⟧.
  std::string show(std::string_view record) {
    const Encoder encoder = Encoder::of(config_);
    Encoded encoded;
    encoder.encode(encoder.records().read(record), encoded);
    omissions_ = encoded.documents.omissions;
    std::string text;
    bool counted = false;
    for (int64_t i = 0; i < std::ssize(encoded.ids); ++i) {
      const bool counts = std::ranges::none_of(encoded.prompts, [&](Range prompt) { return prompt.contains(i); });
      if (counts != std::exchange(counted, counts)) text += counts ? "⟦" : "⟧";
      text += encoder.decode({&encoded.ids[i], 1});
    }
    return counted ? text + "⟧" : text;
  }

  testing::AssertionResult refused(std::string_view record, std::initializer_list<std::string_view> parts) {
    return throws<DataError>([&] { show(record); }, parts);
  }

  TemporaryFolder folder_;
  Config config_;
  OmissionCounts omissions_;
};

}  // namespace braid::test
