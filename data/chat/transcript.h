#pragma once

// A chat goes into its template with a label on each of its parts, and the text that comes out still has them. They
// tell where each message went, and what went nowhere.

#include "data/chat/chat.h"
#include "data/jinja/template.h"

namespace braid {

/// Templates disagree on the form of a message, and most fail or write nonsense for another.
struct Dialect {
  bool content_as_parts = false;      ///< [{type: text, text: ...}] instead of a string.
  bool null_beside_calls = false;     ///< Instead of an empty content.
  bool objects_as_arguments = true;   ///< Otherwise it fails on them.
  bool strings_as_arguments = false;  ///< It prints arguments as they come, so that only a string gives JSON.
  bool objects_as_results = false;    ///< It writes a tool's result as JSON itself.
};

/// A template, with all that stays the same from chat to chat.
struct Transcriber {
  /// Finds the dialect by rendering a few sample chats.
  Transcriber(jinja::Template program, jinja::Context context);

  jinja::Template program;
  jinja::Context context;  ///< The special tokens and the date.
  Dialect dialect;
};

/// A question and its answer, or a question, a call and its result, in a form that all templates take.
Chat sample_chat(bool with_tool);

class Transcript {
 public:
  struct Part {
    enum class Kind : std::uint8_t { content, reasoning, call_name, call_arguments, detail, tools, argument };

    Kind kind;
    std::size_t message = 0;  ///< Not for tools and arguments.
    std::string_view field;
    bool is_blank = false;  ///< So that nothing is lost with it.
  };

  struct Omitted {
    Omission kind;
    std::string what;  ///< Such as `the "thinking" of message 2`.
  };

  /// `transcriber` and `chat` must outlive it. Throws a DataError if the template fails or refuses the chat.
  Transcript(const Transcriber& transcriber, const Chat& chat, bool generation_prompt = false);

  const Chat& chat() const { return chat_; }
  const jinja::Text& text() const { return text_; }
  const Part& part(jinja::Origin origin) const { return parts_[origin - 1]; }

  /// The text of only the first `count` messages, unless the template refuses those.
  std::optional<jinja::Text> prefix(std::size_t count, bool generation_prompt) const;
  /// The first of each kind.
  std::vector<Omitted> omissions() const;

 private:
  jinja::Origin new_part(Part part);
  jinja::Value labelled(const jinja::Value& value, Part part);
  jinja::Value label_message(std::size_t index);
  jinja::Value label_content(std::size_t index);
  jinja::Value label_call(const ToolCall& call, std::size_t index);
  jinja::Text render(std::size_t count, bool generation_prompt) const;
  bool is_in_own_turn(jinja::Origin origin) const;
  Omitted describe(const Part& part) const;

  const Transcriber& transcriber_;
  const Chat& chat_;
  std::vector<Part> parts_;
  jinja::List messages_;
  jinja::Context context_;  // without the messages
  jinja::Text text_;
};

}  // namespace braid
