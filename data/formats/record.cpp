#include "data/formats/record.h"

#include <array>

#include <nlohmann/json.hpp>

#include <braid/core/text.h>
#include "core/check.h"
#include "io/json.h"
#include "io/text_file.h"

namespace braid {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kinds = R"(a record needs "text", or "prompt" and "completion", or "messages")";

// The fields of a record or a message that this file looks at.
constexpr auto read_fields = std::to_array<std::string_view>(
    {"text",     "prompt", "completion", "messages", "system",     "tools",         "functions",         "label",
     "image",    "images", "role",       "content",  "tool_calls", "function_call", "reasoning_content", "reasoning",
     "thinking", "weight", "loss",       "train"});

// Tables that were joined have null in each other's columns, so null counts as absent.
bool has(const Json& object, const char* field) {
  const auto found = object.find(field);
  return found != object.end() && !found->is_null() && !(found->is_array() && found->empty());
}

bool has_content(const Json& object, const char* field) {
  if (!has(object, field)) return false;
  return !object[field].is_string() || !object[field].get_ref<const std::string&>().empty();
}

bool is_off(const Json& object, const char* field) {
  return has(object, field) && (object[field] == false || object[field] == 0);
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

constexpr std::string_view shape_of_messages =
    R"("messages" must be a list of objects, each with "role" and "content")";
constexpr std::string_view no_tools =
    "the chat has tools or calls of them, which Braid's templates lack; write them into the content";

Message take_message(Json& message, size_t number) {
  require<DataError>(!has(message, "tool_calls") && !has(message, "function_call"), "{}", no_tools);
  for (const char* field : {"reasoning_content", "reasoning", "thinking"}) {
    require<DataError>(!has_content(message, field),
                       R"(Braid's templates lack "{}"; write it into the content, or remove it)", field);
  }
  require<DataError>(!has(message, "weight") || message["weight"] == 1,
                     R"(a message has a "weight", but every answer counts alike; remove the field or the message)");
  const std::string owner = fmt::format("message {}", number);
  Message taken{take_text(message, "role", owner), take_text(message, "content", owner)};
  for (const char* field : {"loss", "train"}) {
    require<DataError>(taken.role != "assistant" || !is_off(message, field),
                       R"({} turns "{}" off, but every answer is trained; remove the field or the message)", owner,
                       field);
  }
  return taken;
}

// Keeps only what a record is made of, since a parsed value takes dozens of times the memory of its text: the
// messages, and the strings, numbers and flags among the fields. An object stands there empty, and a list with one
// null if it had anything. Throws DataError.
class RecordParser final : public Json::json_sax_t {
 public:
  Json record;
  std::vector<Message> messages;

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t&) override { return false; }  // JSON has none
  bool start_object(size_t) override { return open(Json::value_t::object); }
  bool start_array(size_t) override { return open(Json::value_t::array); }
  bool end_array() override { return close(); }

  bool end_object() override {
    if (in_message()) messages.push_back(take_message(message_, messages.size() + 1));
    return close();
  }

  bool key(string_t& name) override {
    constexpr size_t most_other_fields = 64;  // whose names help to explain a missing one
    if (depth_ != record_depth && !in_message()) return true;
    Json& owner = in_message() ? message_ : record;
    const bool kept = owner.size() < most_other_fields || std::ranges::count(read_fields, name) > 0;
    field_ = kept ? &owner[name] : nullptr;
    field_depth_ = depth_;
    if (depth_ != record_depth) return true;
    in_messages_ = name == "messages";
    if (in_messages_) messages.clear();
    return true;
  }

  bool parse_error(size_t byte, const std::string&, const Json::exception& error) override {
    std::string_view cause = error.what();  // "[kind] parse error at line 1, column 5: ... - CAUSE; last read: ..."
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == cause.npos ? cause.find(']') + 2 : dash + 3);
    fail<DataError>("broken JSON at byte {} of the line: {}; mend or remove the line, which must hold one whole object",
                    byte, cause.substr(0, std::min<size_t>(cause.find("; last read"), 200)));
  }

 private:
  static constexpr int record_depth = 1;
  static constexpr int message_depth = 3;

  bool in_message() const { return in_messages_ && depth_ == message_depth; }

  bool add(Json value) {
    if (depth_ == 0) {
      require<DataError>(value.is_object(), "the line has the type {}, but must be an object: {}", value.type_name(),
                         kinds);
      record = std::move(value);
    } else if (in_messages_ && depth_ == record_depth) {
      require<DataError>(value.is_array() || value.is_null(), "{}", shape_of_messages);
    } else if (in_messages_ && depth_ == message_depth - 1) {
      require<DataError>(value.is_object(), "{}", shape_of_messages);
      message_ = std::move(value);
      field_ = nullptr;
    } else if (field_ != nullptr && depth_ == field_depth_) {
      *field_ = std::move(value);
    } else if (field_ != nullptr && field_->is_array() && field_->empty()) {
      field_->push_back(nullptr);
    }
    return true;
  }

  bool open(Json::value_t type) {
    add(Json(type));
    require<DataError>(++depth_ <= most_json_depth, "lists or objects are nested more than {} deep; flatten the record",
                       most_json_depth);
    return true;
  }

  bool close() {
    --depth_;
    return true;
  }

  int depth_ = 0;
  bool in_messages_ = false;
  Json message_;
  Json* field_ = nullptr;  // the one that is being read, if it is kept
  int field_depth_ = 0;
};

// Training as if these were not there would teach something else than the record says.
void require_no_other_meaning(const Json& record, bool has_system_message) {
  require<DataError>(has_system_message || !has_content(record, "system"),
                     R"(the field "system" would be lost; make it the first message, or the start of the prompt)");
  require<DataError>(!has(record, "label") || record["label"] != false,
                     R"("label" is false, which marks a bad answer, but every answer is trained; remove such records)");
  require<DataError>(!has_content(record, "image") && !has_content(record, "images"),
                     "the record has images, but Braid trains on text alone; remove the field or the record");
}

Record parse_record(std::string_view line) {
  require<DataError>(std::ssize(line) <= most_line_bytes, "the line is longer than {}; split its record",
                     format_bytes(most_line_bytes));
  RecordParser parser;
  Json::sax_parse(line, &parser);
  Json& record = parser.record;
  if (!parser.messages.empty()) {
    require<DataError>(!has(record, "tools") && !has_content(record, "functions"), "{}", no_tools);
    require_no_other_meaning(record, parser.messages.front().role == "system");
    return {.kind = Record::Kind::chat, .messages = std::move(parser.messages)};
  }
  if (has(record, "prompt") ? has(record, "completion") || !has(record, "text") : has(record, "completion")) {
    Record taken{Record::Kind::completion, take_text(record, "prompt"), take_text(record, "completion")};
    const Json& system = record["system"];
    require_no_other_meaning(record,
                             system.is_string() && taken.prompt.find(system.get<std::string>()) != std::string::npos);
    return taken;
  }
  if (!has(record, "text")) {
    fail<DataError>("{}, but this one has {}; rename the fields, such as with jq", kinds, fields_of(record));
  }
  return {.text = take_text(record, "text")};
}

}  // namespace

Record RecordReader::read(std::string_view json) const { return parse_record(json); }

bool RecordReader::reads(std::string_view column) const {
  return std::ranges::count(read_fields, column) > 0 ||
         std::ranges::any_of(fields_, [&](const auto& field) { return field.second == column; });
}

}  // namespace braid
