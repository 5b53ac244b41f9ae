#include "braid/tokenizer/chat_format.h"

#include "braid/core/check.h"
#include "braid/tokenizer/tokenizer.h"
#include "braid/tokenizer/unicode.h"

namespace braid {

ChatFormat chat_format_of(const Tokenizer& tokenizer, std::optional<ChatKind> kind) {
  const std::string source = tokenizer::replace_all(tokenizer.chat_template(), "\\n", "\n");
  if (!kind && source.find("<|im_start|>") != std::string::npos) kind = ChatKind::chatml;
  if (!kind && source.find("<|start_header_id|>") != std::string::npos) kind = ChatKind::llama3;
  require<ConfigError>(kind.has_value(), "{} has no ChatML or Llama 3 template; set data.chat_template",
                       tokenizer.path().string());
  ChatFormat format{*kind};
  const std::string header = "<|im_start|>system\n";
  for (size_t at = 0; (at = source.find(header, at)) != std::string::npos;) {
    at += header.size();
    const std::string text = source.substr(at, source.find("<|im_end|>", at) - at);
    if (text.find_first_of("'\"{") == std::string::npos) format.default_system = text;
  }
  return format;
}

}  // namespace braid
