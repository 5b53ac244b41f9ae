#pragma once

#include <array>

#include "data/jinja/value.h"

namespace braid {

/// The names that data sets and templates have for a message's reasoning.
inline constexpr std::array<std::string_view, 3> reasoning_fields{"reasoning_content", "reasoning", "thinking"};

struct ToolCall {
  std::string name;
  jinja::Value arguments;  ///< An object, or a string with its JSON.
  jinja::Dict fields;      ///< The others, such as its id.
};

struct Message {
  std::string role;
  jinja::Value content;  ///< A string. It may be unset beside calls, and any JSON in a tool's result.
  jinja::Dict fields;    ///< The others, such as its reasoning.
  std::vector<ToolCall> calls;
  bool masked = false;     ///< The loss leaves it out, although it is the assistant's.
  bool is_filled = false;  ///< It has a null for the calls of other messages, as a table gives it.

  bool is_answer() const { return role == "assistant"; }
};

/// What Transformers' `apply_chat_template` takes, whichever form the record had.
struct Chat {
  std::vector<Message> messages;
  jinja::Value tools = nullptr;
  jinja::Dict arguments;  ///< For the template, such as enable_thinking.
};

/// What a template leaves out of chats.
enum class Omission : std::uint8_t {
  earlier_reasoning,  ///< It has a place only in the last turns. The others are never rendered.
  reasoning,
  tools,
  tool_calls,
  messages,
  arguments,
};

/// The number of chats with each kind of omission.
struct OmissionCounts {
  std::array<std::int64_t, 6> chats{};

  std::int64_t& operator[](Omission kind) { return chats[static_cast<std::size_t>(kind)]; }
  std::int64_t operator[](Omission kind) const { return chats[static_cast<std::size_t>(kind)]; }
  OmissionCounts& operator+=(const OmissionCounts& more) {
    for (std::size_t i = 0; i < chats.size(); ++i) chats[i] += more.chats[i];
    return *this;
  }
};

}  // namespace braid
