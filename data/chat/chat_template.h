#pragma once

#include <map>
#include <memory>

#include <braid/config/config.h>
#include <braid/core/range.h>
#include "data/chat/chat.h"
#include "data/tokenizer/tokenizer.h"

namespace braid {

/// Turns chats into the ids of Transformers' `apply_chat_template`, by running the model's own Jinja template. Copies
/// share it, and so may threads.
class ChatTemplate {
 public:
  struct Encoded {
    std::vector<int32_t> ids;
    std::vector<Range> answers;  ///< The ids that the loss counts, in order.
    OmissionCounts omissions;
  };

  /// Follows data.chat_template, data.template_date and data.unrendered. `eos` stands in for the tokenizer's. Throws a
  /// ConfigError if there is no template, and a DataError if it is not valid.
  ChatTemplate(Tokenizer tokenizer, std::optional<int32_t> eos, const Config& config);

  /// Throws a DataError if the template refuses the chat, or leaves out a part of it that may not be dropped.
  Encoded encode(const Chat& chat) const;
  /// The ids after which the model writes the next answer.
  std::vector<int32_t> encode_prompt(const Chat& chat) const;

  /// The tokens on which trained answers end.
  std::vector<int32_t> stops() const;
  /// The templates by name, with which Transformers gives the same ids.
  const std::map<std::string, std::string>& sources() const { return sources_; }
  bool is_tokenizers_own() const;
  bool mentions(std::string_view variable) const;
  bool reads_date() const { return mentions("strftime_now"); }
  /// Changes with all that changes the ids, apart from the tokenizer.
  const std::string& stamp() const { return stamp_; }

 private:
  struct Variant;

  const Variant& variant_for(const Chat& chat) const;

  Tokenizer tokenizer_;
  Unrendered unrendered_;
  std::map<std::string, std::string> sources_;
  std::map<std::string, std::shared_ptr<const Variant>, std::less<>> variants_;
  std::string stamp_;
};

/// This day where the machine is, as data.template_date has it.
std::string today();

/// For the log, such as "the template leaves the reasoning of earlier turns out of 3 chats".
std::vector<std::string> describe(const OmissionCounts& omissions);

}  // namespace braid
