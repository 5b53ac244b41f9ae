#include "braid/data/record.h"

#include <nlohmann/json.hpp>

#include "braid/core/check.h"
#include "braid/core/json.h"
#include "braid/core/text.h"
#include "braid/data/plain_text.h"

namespace braid {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kinds = R"(a record needs "text", or "prompt" and "completion", or "messages")";

// Tables that were joined have null in each other's columns, so null counts as absent.
bool has(const Json& object, const char* field) {
  const auto found = object.find(field);
  return found != object.end() && !found->is_null() && !(found->is_array() && found->empty());
}

std::string fields_of(const Json& object) {
  constexpr size_t most_shown = 100;
  std::string names;
  for (auto field = object.begin(); field != object.end() && names.size() < most_shown; ++field) {
    const std::string_view name = whole_characters(std::string_view(field.key()).substr(0, most_shown));
    names +=
        fmt::format(R"({}"{}"{})", names.empty() ? "" : ", ", name, has(object, field.key().c_str()) ? "" : " (empty)");
  }
  return names.empty() ? "no field" : names;
}

std::string take_text(Json& object, const char* field, std::string_view owner = "the record") {
  if (!has(object, field)) {
    fail<DataError>(R"({} lacks "{}", and has {}; add it, or rename a field)", owner, field, fields_of(object));
  }
  Json& value = object[field];
  require<DataError>(value.is_string(), R"("{}" of {} has the type {}; make it a string)", field, owner,
                     value.type_name());
  return std::move(value.get_ref<std::string&>());
}

std::vector<Message> take_messages(Json& record) {
  constexpr std::string_view shape = R"("messages" must be a list of objects, each with "role" and "content")";
  Json& list = record["messages"];
  require<DataError>(list.is_array(), "{}", shape);
  std::vector<Message> messages;
  for (Json& message : list) {
    require<DataError>(message.is_object(), "{}", shape);
    require<DataError>(
        !has(record, "tools") && !has(message, "tool_calls"),
        "the chat has tools or calls of them, which Braid's templates lack; write them into the content");
    require<DataError>(!has(message, "reasoning_content"),
                       R"(Braid's templates lack "reasoning_content"; write it into the content, or remove it)");
    require<DataError>(!has(message, "weight") || message["weight"] == 1,
                       R"(a message has a "weight", but every answer counts alike; remove the field or the message)");
    const std::string owner = fmt::format("message {}", messages.size() + 1);
    messages.push_back({take_text(message, "role", owner), take_text(message, "content", owner)});
  }
  return messages;
}

Json parse_object(std::string_view line) {
  require<DataError>(std::ssize(line) <= most_line_bytes, "the line is longer than {}; split its record",
                     format_bytes(most_line_bytes));
  require<DataError>(!find_deep_nesting(line), "lists or objects are nested more than {} deep; flatten the record",
                     most_json_depth);
  try {
    Json record = Json::parse(line);
    require<DataError>(record.is_object(), "the line has the type {}, but must be an object: {}", record.type_name(),
                       kinds);
    return record;
  } catch (const Json::exception& error) {
    std::string_view cause = error.what();  // "[kind] parse error at line 1, column 5: ... - CAUSE; last read: ..."
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == cause.npos ? cause.find(']') + 2 : dash + 3);
    const auto* syntax = dynamic_cast<const Json::parse_error*>(&error);
    fail<DataError>("broken JSON{}: {}; mend or remove the line, which must hold one whole object",
                    syntax ? fmt::format(" at byte {} of the line", syntax->byte) : "",
                    cause.substr(0, std::min<size_t>(cause.find("; last read"), 200)));
  }
}

Record parse_record(std::string_view line) {
  Json record = parse_object(line);
  if (has(record, "messages")) return {.kind = Record::Kind::chat, .messages = take_messages(record)};
  if (has(record, "prompt") ? has(record, "completion") || !has(record, "text") : has(record, "completion")) {
    return {Record::Kind::completion, take_text(record, "prompt"), take_text(record, "completion")};
  }
  if (!has(record, "text")) {
    fail<DataError>("{}, but this one has {}; rename the fields, such as with jq", kinds, fields_of(record));
  }
  return {.text = take_text(record, "text")};
}

}  // namespace

void parse_records(std::string_view lines, const std::filesystem::path& path, int64_t first_line,
                   const std::function<void(const Record&)>& use) {
  for (int64_t number = first_line; !lines.empty(); ++number) {
    std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);  // files that were joined keep their marks
    if (line.find_first_not_of(" \t") == line.npos) continue;
    if (std::ssize(line) <= most_line_bytes) require_utf8(line, path, number);
    try {
      use(parse_record(line));
    } catch (const DataError& error) {
      fail<DataError>("{}:{}: {}", path.string(), number, error.what());
    }
  }
}

}  // namespace braid
