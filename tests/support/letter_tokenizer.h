#pragma once

#include <fmt/core.h>

#include "tests/support/files.h"

namespace braid::test {

/// The ids of a tokenizer whose results can be told by eye: ASCII keeps its codes, and "ab" is the only merge.
namespace letters {
inline constexpr int32_t ab = 128;
inline constexpr int32_t e_acute = 129;
inline constexpr int32_t bos = 130;
inline constexpr int32_t eos = 131;
inline constexpr int32_t turn_start = 132;
inline constexpr int32_t turn_end = 133;
inline constexpr int32_t vocab = 134;
}  // namespace letters

/// Writes that tokenizer, with a ChatML template, to the folder `name`. `more` goes into its vocabulary.
inline std::filesystem::path write_letter_tokenizer(const TemporaryFolder& folder, const std::string& name = "letters",
                                                    const std::string& more = "") {
  std::string vocab = R"("ab": 128, "é": 129)" + more;
  for (int code = 0; code < 128; ++code) vocab += fmt::format(R"(, "\u{:04x}": {})", code, code);
  std::string added;
  int id = letters::bos;
  for (const char* token : {"<s>", "</s>", "<|im_start|>", "<|im_end|>"}) {
    vocab += fmt::format(R"(, "{}": {})", token, id);
    added += fmt::format(R"({}{{"id": {}, "content": "{}", "special": true, "normalized": false, "single_word": false,
        "lstrip": false, "rstrip": false}})",
                         added.empty() ? "" : ", ", id++, token);
  }
  folder.write(name + "/tokenizer_config.json", R"({"eos_token": "</s>"})");
  folder.write(
      name + "/chat_template.jinja",
      "{% for message in messages %}{{'<|im_start|>' + message['role'] + '\n' + message['content'] + "
      "'<|im_end|>' + '\n'}}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}");
  return folder.write(name + "/tokenizer.json", R"({"added_tokens": [)" + added + R"(],
      "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"id": "<s>", "ids": [130]}},
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
      "decoder": {"type": "Fuse"},
      "model": {"type": "BPE", "merges": ["a b"], "vocab": {)" +
                                                    vocab + "}}}");
}

}  // namespace braid::test
