#include "config/yaml.h"

#include <map>
#include <optional>
#include <sstream>

#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <braid/core/text.h>
#include "core/check.h"
#include "io/text_file.h"

namespace braid::settings {
namespace {

using SharedValue = std::shared_ptr<const Value>;
using Kind = Value::Kind;

constexpr std::string_view no_break_space = "\xC2\xA0";

// Traces of editing and pasting. The parser's own complaints about them point elsewhere, if it has any.
void check_lines(const std::string& text, const std::string& name) {
  const size_t start = text.find_first_not_of(" \t\n");
  const bool json = start != text.npos && text[start] == '{';
  std::istringstream lines(text);
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    const std::string code = line.substr(0, line.find('#'));
    const size_t indent = code.find_first_not_of(" \t");
    if (indent == code.npos) continue;
    const std::string content = code.substr(indent);
    require<ConfigError>(!content.starts_with("```"), "{}:{}: this line is a Markdown fence; remove it", name, number);
    require<ConfigError>(!content.starts_with("//"), "{}:{}: a comment starts with #, not //", name, number);
    require<ConfigError>(json || code.find('\t') > indent, "{}:{}: YAML does not indent with tabs; use spaces", name,
                         number);
    require<ConfigError>(code.find(no_break_space) >= code.find_first_of("\"'"),
                         "{}:{}: this line has a no-break space (U+00A0); type a plain space instead", name, number);
  }
}

constexpr size_t most_depth = 32;
constexpr int64_t most_expanded_bytes = 4 << 20;

// Builds a Value from the parser's events. YAML::Node would accept repeated keys and cycles, and ignore merge keys.
class Builder final : public YAML::EventHandler {
 public:
  explicit Builder(const Origin& origin) : origin_(origin) {}

  const Value& root() const { return *root_; }
  int root_line() const { return root_line_; }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    finish({}, mark.line + 1, anchor, expanded_bytes_);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    check_tag(tag, mark);
    finish(Value::scalar(text), mark.line + 1, anchor, expanded_bytes_);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    require<ConfigError>(anchors_.contains(anchor), "{}: an alias cannot stand inside its own anchor",
                         origin_.at(mark.line + 1));
    expanded_bytes_ += anchors_.at(anchor).bytes;
    require<ConfigError>(expanded_bytes_ <= most_expanded_bytes,
                         "{}: aliases expand to more than {}; use fewer of them", origin_.at(mark.line + 1),
                         format_bytes(most_expanded_bytes));
    attach(anchors_.at(anchor).value, mark.line + 1);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Kind::list, mark, tag, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Kind::map, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Anchored {
    SharedValue value;
    int64_t bytes = 0;  // what it would take to write out
  };

  // A list or map whose end has not come yet.
  struct Collection {
    Value value;
    int line = 0;
    YAML::anchor_t anchor = YAML::NullAnchor;
    int64_t start = 0;  // expanded_bytes_ before it
    std::optional<Value::Item> awaiting_value;
    std::optional<Value::Item> merge;
    std::map<std::string, int> key_lines;
  };

  void check_tag(const std::string& tag, const YAML::Mark& mark) const {
    const bool standard = tag.size() <= 1 || (tag.starts_with("tag:yaml.org,2002:") && tag.find('/') == tag.npos);
    require<ConfigError>(standard, "{}: the tag {} is not supported; write the value itself", origin_.at(mark.line + 1),
                         tag);
  }

  void open(Kind kind, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    check_tag(tag, mark);
    require<ConfigError>(open_.size() < most_depth,
                         "{}: lists or sections are nested more than {} deep; check the brackets",
                         origin_.at(mark.line + 1), most_depth);
    open_.push_back({.value = {.kind = kind}, .line = mark.line + 1, .anchor = anchor, .start = expanded_bytes_});
  }

  void close() {
    Collection closed = std::move(open_.back());
    open_.pop_back();
    if (closed.merge && closed.merge->value->kind == Kind::list) {
      for (const Value::Item& item : closed.merge->value->items) merge(closed, *item.value);
    } else if (closed.merge) {
      merge(closed, *closed.merge->value);
    }
    finish(std::move(closed.value), closed.line, closed.anchor, closed.start);
  }

  // A map's own keys win over merged ones, and earlier merged ones over later.
  void merge(Collection& into, const Value& from) const {
    require<ConfigError>(from.kind == Kind::map, "{}: << takes a section or a list of sections, such as <<: *name",
                         origin_.at(into.merge->line));
    for (const Value::Item& item : from.items) {
      if (into.key_lines.emplace(item.key, item.line).second) into.value.items.push_back(item);
    }
  }

  void finish(Value value, int line, YAML::anchor_t anchor, int64_t start) {
    expanded_bytes_ += std::ssize(value.text) + 1;
    const auto shared = std::make_shared<const Value>(std::move(value));
    if (anchor != YAML::NullAnchor) anchors_[anchor] = {shared, expanded_bytes_ - start};
    attach(shared, line);
  }

  void attach(const SharedValue& value, int line) {
    if (open_.empty()) {
      root_ = value;
      root_line_ = line;
      return;
    }
    Collection& parent = open_.back();
    if (parent.value.kind == Kind::list) {
      parent.value.items.push_back({{}, line, value});
    } else if (!parent.awaiting_value) {
      require<ConfigError>(value->kind == Kind::scalar, "{}: expected a name before the colon", origin_.at(line));
      const auto [first, is_new] = parent.key_lines.emplace(value->text, line);
      require<ConfigError>(is_new, "{}: {} is repeated (first at {}); keep only one", origin_.at(line),
                           qualified(value->text), origin_.at(first->second));
      parent.awaiting_value = {value->text, line, nullptr};
    } else {
      Value::Item item{parent.awaiting_value->key, parent.awaiting_value->line, value};
      parent.awaiting_value.reset();
      if (item.key == "<<") {
        parent.merge = std::move(item);
      } else {
        parent.value.items.push_back(std::move(item));
      }
    }
  }

  std::string qualified(const std::string& key) const {
    std::string prefix;
    for (const Collection& outer : open_) {
      if (outer.awaiting_value) prefix += outer.awaiting_value->key + ".";
    }
    return prefix + key;
  }

  const Origin& origin_;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, Anchored> anchors_;
  int64_t expanded_bytes_ = 0;  // of the document so far, with each alias written out
  SharedValue root_ = std::make_shared<const Value>();
  int root_line_ = 1;
};

std::string_view remedy_for(const std::string& problem) {
  if (problem.find("anchor") != problem.npos || problem.find("alias") != problem.npos) {
    return "define an anchor before its alias, and put a glob that starts with * in quotes";
  }
  if (problem.find("flow") != problem.npos)
    return "close each [ and { on this line or above, with commas between items";
  if (problem.find("in scalar") != problem.npos) return "close the quote that opens on this line or above";
  if (problem.find("escape") != problem.npos) return "put text with backslashes in single quotes";
  return "check the indentation here and on the line above, and that a space follows each colon";
}

void emit(YAML::Emitter& out, const Value& value) {
  if (value.kind == Kind::scalar) {
    out << value.text;
    return;
  }
  const bool map = value.kind == Kind::map;
  out << (map ? YAML::Block : YAML::Flow) << (map ? YAML::BeginMap : YAML::BeginSeq);
  for (const Value::Item& item : value.items) {
    if (map) out << YAML::Key << item.key << YAML::Value;
    emit(out, *item.value);
  }
  out << (map ? YAML::EndMap : YAML::EndSeq);
}

}  // namespace

std::string read_source_text(const std::filesystem::path& file) {
  std::string text;
  try {
    text = read_text_file(file, most_source_bytes, TextReader::Keep::nothing);
  } catch (const DataError& error) {
    throw ConfigError(error.what());
  }
  check_lines(text, file.string());
  return text;
}

Value parse_yaml(std::string_view text, const Origin& origin) {
  // yaml-cpp misses an unclosed quote if a line break ends the text.
  std::istringstream stream{std::string(text.substr(0, text.find_last_not_of(" \t\n") + 1))};
  try {
    YAML::Parser parser(stream);
    Builder first(origin);
    Builder second(origin);
    parser.HandleNextDocument(first);
    // One closing `---` is harmless. No loop here: on a stray comma, the parser yields empty documents forever.
    if (parser.HandleNextDocument(second) && (second.root().kind != Kind::null || parser.HandleNextDocument(second))) {
      fail<ConfigError>(
          "{}: a second YAML document starts here; remove it or the --- before it, or fix the indentation",
          origin.at(second.root_line()));
    }
    return first.root();
  } catch (const YAML::Exception& error) {
    fail<ConfigError>("{}: invalid YAML ({}); {}", origin.at(error.mark.line + 1), error.msg, remedy_for(error.msg));
  }
}

std::string emit_yaml(const Value& value) {
  YAML::Emitter out;
  emit(out, value);
  return std::string(out.c_str()) + "\n";
}

}  // namespace braid::settings
