#pragma once

#include <optional>
#include <string>

namespace braid {

class Tokenizer;

enum class ChatKind { chatml, llama3 };

/// What a model's Jinja template does to plain conversations.
struct ChatFormat {
  ChatKind kind;
  std::optional<std::string> default_system;  // for a conversation that starts without a system message
  std::string system_preamble;                // Llama 3.1's dates, before the first system message
  bool thinks = false;                        // Qwen3's think block, in the last answer and no earlier one
  std::string jinja;                          // the template itself
};

/// Whether ChatTemplate can follow the tokenizer's own template.
bool knows_chat_template(const Tokenizer& tokenizer);

/// See ChatTemplate's constructor.
ChatFormat chat_format_of(const Tokenizer& tokenizer, std::optional<ChatKind> kind);

}  // namespace braid
