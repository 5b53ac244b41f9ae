#include "data/chat/transcript.h"

#include <algorithm>

#include "core/check.h"
#include "data/jinja/format.h"
#include "data/jinja/literal.h"

namespace braid {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Origin;
using jinja::Text;
using jinja::Value;

// Nothing, if the template refuses the chat.
std::string sample_text(const Transcriber& transcriber, const Chat& chat) {
  try {
    return Transcript(transcriber, chat).text().bytes();
  } catch (const DataError&) {
    return "";
  }
}

bool has_substance(const Value& value) { return value.is_text() ? !jinja::is_blank(value.bytes()) : value.is_set(); }

}  // namespace

Chat sample_chat(bool with_tool) {
  if (!with_tool) return {{{"user", "Question"}, {"assistant", "sample-answer"}}};
  const Value id = "abcdef123";  // Mistral's templates demand nine letters or digits
  return {{{"user", "Question"},
           {.role = "assistant", .calls = {{"look", R"({"key": "sample-argument"})", {{"id", id}}}}},
           {"tool", jinja::parse_json(R"({"key": "sample-result"})"), {{"name", "look"}, {"tool_call_id", id}}}},
          jinja::parse_json(R"([{"type": "function", "function": {"name": "look", "description": "Looks.", "parameters":
            {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}, "required": []}}}])")};
}

Transcriber::Transcriber(jinja::Template program, jinja::Context context)
    : program(std::move(program)), context(std::move(context)) {
  const auto shows = [this](const Chat& chat, std::string_view words) {
    return sample_text(*this, chat).find(words) != std::string::npos;
  };
  // Takes the first of some dialects in which the chat shows these words, or else stays as it is.
  const auto choose = [&](const Chat& chat, std::string_view words, const std::vector<Dialect>& candidates) {
    const Dialect before = dialect;
    if (std::ranges::none_of(candidates, [&](const Dialect& next) { return dialect = next, shows(chat, words); }))
      dialect = before;
  };
  choose(sample_chat(/*with_tool=*/false), "sample-answer", {{}, {.content_as_parts = true}});

  const Chat with_tool = sample_chat(/*with_tool=*/true);
  std::vector<Dialect> candidates;
  for (const bool null : {false, true}) {
    for (const bool objects : {true, false}) candidates.push_back({dialect.content_as_parts, null, objects, !objects});
  }
  choose(with_tool, "sample-argument", candidates);
  dialect.strings_as_arguments = !dialect.objects_as_arguments || shows(with_tool, "{'key': 'sample-argument'}");
  dialect.objects_as_results = true;
  dialect.objects_as_results = shows(with_tool, R"({"key": "sample-result"})");
}

Transcript::Transcript(const Transcriber& transcriber, const Chat& chat, bool generation_prompt)
    : transcriber_(transcriber), chat_(chat), context_{.today = transcriber.context.today} {
  require<DataError>(!chat.messages.empty(), "the conversation has no messages");
  for (size_t index = 0; index < chat.messages.size(); ++index) messages_.push_back(label_message(index));

  Dict& variables = context_.variables;
  for (const auto& [name, token] : transcriber.context.variables)
    variables.emplace_back(name.borrowed(), token.borrowed());
  variables.emplace_back("documents", nullptr);
  variables.emplace_back("tools", labelled(chat.tools, {Part::Kind::tools}));
  for (const auto& [name, value] : chat.arguments) {
    // A switch has an effect without being written, and so may any argument that the template reads.
    const bool is_switch = value.is_number() || name.is("chat_template") ||
                           (name.bytes() != "documents" && transcriber.program.mentions(name.bytes()));
    const Origin origin = new_part({Part::Kind::argument, 0, name.bytes(), is_switch || !value.is_true()});
    jinja::set_member(variables, name, value.with_origin(origin));
  }
  text_ = render(messages_.size(), generation_prompt);
}

Origin Transcript::new_part(Part part) {
  parts_.push_back(part);
  return static_cast<Origin>(parts_.size());
}

Value Transcript::labelled(const Value& value, Part part) {
  if (!value.is_set()) return value;
  part.is_blank = part.kind == Part::Kind::detail || !has_substance(value);
  return value.with_origin(new_part(part));
}

// The role has no label, since templates write it as a part of the header.
Value Transcript::label_message(size_t index) {
  const Message& message = chat_.messages[index];
  Dict fields{{"role", message.role}, {"content", label_content(index)}};
  for (const auto& [name, value] : message.fields) {
    const bool reasons = std::ranges::count(reasoning_fields, name.bytes()) > 0;
    // Servers give the same reasoning under two names, and a template needs to write only one.
    const auto twin = std::ranges::find_if(fields, [&](const auto& field) {
      return reasons && value.is_text() && field.second == value && !field.first.is("role") &&
             !field.first.is("content");
    });
    // OLMo's templates take calls and tools as text in these.
    const Part part{reasons                                    ? Part::Kind::reasoning
                    : name.is("function_calls")                ? Part::Kind::call_arguments
                    : name.is("functions") || name.is("tools") ? Part::Kind::tools
                                                               : Part::Kind::detail,
                    index, name.bytes()};
    fields.emplace_back(name, twin != fields.end() ? Value(twin->second) : labelled(value, part));
  }
  List calls;
  for (const ToolCall& call : message.calls) calls.push_back(label_call(call, index));
  if (!calls.empty()) fields.emplace_back("tool_calls", std::move(calls));
  return fields;
}

Value Transcript::label_content(size_t index) {
  const Message& message = chat_.messages[index];
  const Dialect& dialect = transcriber_.dialect;
  Value content = message.content;
  if (!content.is_set() && dialect.null_beside_calls && !message.calls.empty()) return nullptr;
  if (!content.is_text() && !(content.is_set() && dialect.objects_as_results))
    content = content.is_set() ? jinja::to_json(content) : Text();

  // Many templates cut a think block off an answer, which must count as lost reasoning.
  const size_t end = message.is_answer() ? content.bytes().find("</think>") : std::string::npos;
  if (end == std::string::npos) {
    content = labelled(content, {Part::Kind::content, index});
  } else {
    const std::string_view thought = std::string_view(content.bytes()).substr(0, end + 8);
    const std::string_view within = jinja::strip(thought.substr(0, end));
    Text text(std::string(thought),
              new_part({Part::Kind::reasoning, index, "", within.empty() || within == "<think>"}));
    text.append(labelled(content.bytes().substr(thought.size()), {Part::Kind::content, index}).text());
    content = std::move(text);
  }
  return dialect.content_as_parts ? List(1, Dict{{"type", "text"}, {"text", content}}) : content;
}

Value Transcript::label_call(const ToolCall& call, size_t index) {
  const Dialect& dialect = transcriber_.dialect;
  Value arguments = call.arguments;
  if (arguments.is_text() && !dialect.strings_as_arguments) {
    try {
      arguments = jinja::parse_json(arguments.bytes());
    } catch (const DataError& error) {
      fail<DataError>("the arguments of a call in message {} are {}", index + 1, error.what());
    }
  } else if (!arguments.is_text() && !dialect.objects_as_arguments) {
    arguments = jinja::to_json(arguments);
  }
  Dict fields;
  for (const auto& [name, value] : call.fields) fields.emplace_back(name, labelled(value, {Part::Kind::detail, index}));
  fields.emplace_back("type", "function");
  Dict function{{"name", labelled(call.name, {Part::Kind::call_name, index})},
                {"arguments", labelled(arguments, {Part::Kind::call_arguments, index})}};
  parts_.back().is_blank = !arguments.is_true();
  fields.emplace_back("function", std::move(function));
  return fields;
}

Text Transcript::render(size_t count, bool generation_prompt) const {
  jinja::Context context = context_;
  context.variables.emplace_back("messages", List(messages_.begin(), messages_.begin() + count));
  context.variables.emplace_back("add_generation_prompt", generation_prompt);
  return transcriber_.program.render(context);
}

std::optional<Text> Transcript::prefix(size_t count, bool generation_prompt) const {
  if (count == messages_.size() && !generation_prompt) return text_;
  try {
    return render(count, generation_prompt);
  } catch (const DataError&) {
    return std::nullopt;
  }
}

// Whether the template writes this part of an answer while that is the last message.
bool Transcript::is_in_own_turn(Origin origin) const {
  const std::optional<Text> text = prefix(part(origin).message + 1, /*generation_prompt=*/false);
  return text && std::ranges::any_of(text->spans(), [&](const Text::Span& span) {
           return span.origin == origin && span.begin < span.end;
         });
}

std::vector<Transcript::Omitted> Transcript::omissions() const {
  std::vector<bool> written(parts_.size() + 1);
  for (const Text::Span& span : text_.spans()) written[span.origin] = written[span.origin] || span.begin < span.end;

  std::vector<Omitted> found;
  std::vector<std::pair<Part::Kind, std::string_view>> only_earlier;  // so that a long chat is not rendered per turn
  for (Origin origin = 1; origin <= parts_.size(); ++origin) {
    const Part& lost = part(origin);
    if (written[origin] || lost.is_blank) continue;
    Omitted omitted = describe(lost);
    const auto is_known = [&] { return std::ranges::count(found, omitted.kind, &Omitted::kind) > 0; };
    if (is_known()) continue;
    // gpt-oss takes the text beside a call for reasoning too.
    const Message& message = chat_.messages[lost.message];
    if (lost.message + 1 < messages_.size() &&
        (lost.kind == Part::Kind::reasoning || (lost.kind == Part::Kind::content && !message.calls.empty()))) {
      const std::pair key{lost.kind, lost.field};
      if (std::ranges::count(only_earlier, key) > 0) continue;
      if (is_in_own_turn(origin)) {
        only_earlier.push_back(key);
        omitted.kind = Omission::earlier_reasoning;
      }
    }
    if (!is_known()) found.push_back(std::move(omitted));
  }
  return found;
}

Transcript::Omitted Transcript::describe(const Part& part) const {
  const size_t number = part.message + 1;
  const Message& message = chat_.messages[part.message];
  switch (part.kind) {
    case Part::Kind::tools:
      return {Omission::tools, R"(the record's "tools")"};
    case Part::Kind::argument:
      return {Omission::arguments, fmt::format(R"(the argument "{}")", part.field)};
    case Part::Kind::call_name:
    case Part::Kind::call_arguments:
      return {Omission::tool_calls,
              fmt::format(R"({}the "tool_calls" of message {})", message.calls.size() > 1 ? "all of " : "", number)};
    case Part::Kind::reasoning: {
      std::string what =
          fmt::format("the reasoning in {} of message {}",
                      part.field.empty() ? "the <think> block" : fmt::format(R"("{}")", part.field), number);
      const auto* known =
          std::ranges::find_if(reasoning_fields, [&](auto name) { return transcriber_.program.mentions(name); });
      if (!part.field.empty() && !transcriber_.program.mentions(part.field) && known != reasoning_fields.end())
        what += fmt::format(R"( (it reads "{0}", so try data.fields.{0}={1}))", *known, part.field);
      return {Omission::reasoning, std::move(what)};
    }
    default:
      return {Omission::messages,
              fmt::format(R"(the content of message {}, whose role is "{}"{})", number, message.role,
                          message.calls.empty() ? "" : " and which also has tool calls")};
  }
}

}  // namespace braid
