#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.h"

namespace braid {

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

struct Message {
  std::string role, content;
};

/// Turns conversations into the ids of Transformers' `apply_chat_template`. Threads may share it.
class ChatTemplate {
 public:
  struct Encoded {
    std::vector<int32_t> ids;
    std::vector<bool> answer;  // for each id, whether it is the assistant's, its end of turn included
  };

  /// Follows the tokenizer's own template, or throws a ConfigError that says why it cannot. With a `kind`, any
  /// template that it cannot follow, or of another kind, gives way to that kind's plain form.
  explicit ChatTemplate(const Tokenizer& tokenizer, std::optional<ChatKind> kind = std::nullopt);
  ChatTemplate(Tokenizer tokenizer, ChatFormat format);

  /// `generation_prompt` opens one more turn, for the assistant. Throws a DataError for no messages, or for a role
  /// other than system, user and assistant.
  Encoded encode(std::span<const Message> messages, bool generation_prompt) const;
  int32_t end_of_turn() const { return end_of_turn_; }
  /// The template with which Transformers gives the same ids.
  const std::string& jinja() const { return format_.jinja; }

 private:
  Tokenizer tokenizer_;
  ChatFormat format_;
  int32_t end_of_turn_;
};

}  // namespace braid
