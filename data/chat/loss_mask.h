#pragma once

// Which bytes of a transcript the loss counts: all that the model would have to generate for each answer.
//
// The labels show where an answer's text, reasoning and calls went. What remains is to divide the template's own text
// before and after them, and the template is asked for that. The header is what it writes as the generation prompt for
// the messages before, and the turn ends on the stop token of what it writes while the answer is the last message. Only
// these seams are compared, so it does not matter if a template rewrites earlier turns, or what a message spells.

#include <braid/core/range.h>
#include "data/chat/transcript.h"
#include "data/tokenizer/tokenizer.h"

namespace braid {

class LossMask {
 public:
  struct Answers {
    std::vector<Range> bytes;             ///< In order.
    std::optional<int32_t> missing_stop;  ///< Must follow the text, whose last answer is left open.
  };

  /// The bytes from the first to the last part of a message, where no other message comes between them.
  struct Stretch {
    std::size_t message = 0;
    std::size_t begin = 0;
    std::size_t end = 0;
    jinja::Origin last_part = jinja::no_origin;
  };

  /// Learns the template's usual header and stop tokens from sample chats. `eos` ends a turn that nothing else does.
  LossMask(const Transcriber& transcriber, Tokenizer tokenizer, std::optional<int32_t> eos);

  Answers find(const Transcript& transcript) const;
  /// The tokens that end a chat's last answer or call.
  const std::vector<int32_t>& stops() const { return stops_; }

 private:
  struct Ending {
    std::size_t bytes = 0;
    std::optional<int32_t> stop;
  };

  void learn_header(const Transcriber& transcriber);
  std::optional<int32_t> stop_after_sample(const Transcriber& transcriber, const Chat& chat) const;
  std::vector<Tokenizer::Match> stops_in(std::string_view seam) const;
  std::size_t header_bytes(const Transcript& transcript, std::size_t answer, std::string_view seam) const;
  Ending ending(const Transcript& transcript, const Stretch& answer, std::string_view seam) const;

  Tokenizer tokenizer_;
  std::optional<int32_t> eos_;
  std::string usual_header_;  // from the end of a question's text
  std::string bare_header_;   // without the token that ends the question
  bool has_generation_prompt_ = true;
  bool any_added_token_stops_ = false;  // for a tokenizer that does not mark its end of turn as special
  bool closes_turns_ = true;            // otherwise the next turn's first token is the stop, as in GLM
  std::optional<int32_t> end_of_answer_;
  std::optional<int32_t> end_of_call_;
  std::vector<int32_t> stops_;
};

}  // namespace braid
