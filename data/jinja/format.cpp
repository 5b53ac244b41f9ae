#include "data/jinja/format.h"

#include <algorithm>
#include <cmath>

#include <utf8proc.h>

#include "core/check.h"
#include "data/tokenizer/unicode.h"

namespace braid::jinja {
namespace {

using std::string_view;

std::string real_as_text(double number) {
  const std::string text = std::isnan(number) ? "nan" : fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == text.npos ? text + ".0" : text;
}

// `escape` gives nothing for a character that stays as it is.
template <class Escape>
void append_quoted(Text& out, const Text& text, char quote, const Escape& escape) {
  const Origin origin = text.spans().empty() ? no_origin : text.spans().front().origin;
  out.append({&quote, 1}, origin);
  out.append(text.transform([&](string_view run) {
    std::string escaped;
    for (tokenizer::Character next; (next = tokenizer::first_character(run)).bytes > 0; run.remove_prefix(next.bytes)) {
      if (next.code == '\\' || next.code == static_cast<char32_t>(quote)) escaped += '\\';
      const std::string sequence = next.code >= ' ' && next.code < 0x7F ? "" : escape(static_cast<uint32_t>(next.code));
      escaped += sequence.empty() ? run.substr(0, next.bytes) : sequence;
    }
    return escaped;
  }));
  out.append({&quote, 1}, text.spans().empty() ? no_origin : text.spans().back().origin);
}

std::string escape_for_python(uint32_t code) {
  if (code == '\n' || code == '\r' || code == '\t') return code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  if (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS) return "";  // it is printable
  if (code > 0xFFFF) return fmt::format("\\U{:08x}", code);
  return code > 0xFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\x{:02x}", code);
}

std::string escape_for_json(uint32_t code, bool ensure_ascii) {
  constexpr string_view controls = "\b\f\n\r\t";
  if (code >= ' ' && !ensure_ascii) return "";
  if (const size_t at = controls.find(static_cast<char>(code)); code < ' ' && at != controls.npos)
    return {'\\', "bfnrt"[at]};
  if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

// Python's repr().
void append_literal(Text& out, const Value& value) {
  const auto add = [&](string_view bytes) { out.append(bytes, value.origin()); };
  switch (value.kind()) {
    case Value::Kind::undefined:
      return add("Undefined");
    case Value::Kind::none:
      return add("None");
    case Value::Kind::boolean:
      return add(value.is_true() ? "True" : "False");
    case Value::Kind::integer:
      return add(std::to_string(value.integer()));
    case Value::Kind::real:
      return add(real_as_text(value.real()));
    case Value::Kind::text: {
      const bool doubled =
          value.bytes().find('\'') != string_view::npos && value.bytes().find('"') == string_view::npos;
      return append_quoted(out, value.text(), doubled ? '"' : '\'', escape_for_python);
    }
    case Value::Kind::list: {
      const bool tuple = value.sequence() == Value::Sequence::tuple;
      add(tuple ? "(" : "[");
      for (const Value& item : value.list()) {
        if (&item != value.list().data()) add(", ");
        append_literal(out, item);
      }
      return add(!tuple ? "]" : value.list().size() == 1 ? ",)" : ")");
    }
    case Value::Kind::dict:
      add("{");
      for (const auto& member : value.dict()) {
        if (&member != value.dict().data()) add(", ");
        append_literal(out, member.first);
        add(": ");
        append_literal(out, member.second);
      }
      return add("}");
    case Value::Kind::object:
      fail<DataError>("printing {} is not supported", value.describe());
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style)
      : style_(style), separators_(style.separators.value_or(std::pair{style.indent ? "," : ", ", ": "})) {}

  Text out;

  void write(const Value& value, int level) {
    if (value.is_text()) {
      append_quoted(out, value.text(), '"', [&](uint32_t code) { return escape_for_json(code, style_.ensure_ascii); });
    } else if (value.is_list()) {
      write_items(value.list(), "[]", value.origin(), level, [&](const Value& item) { write(item, level + 1); });
    } else if (value.is_dict()) {
      Dict members = value.dict();
      if (style_.sort_keys)
        std::ranges::stable_sort(members, [](const auto& a, const auto& b) { return compare(a.first, b.first) < 0; });
      write_items(members, "{}", value.origin(), level, [&](const Dict::value_type& member) {
        write(member.first.is_text() ? member.first : to_json(member.first), level + 1);
        out.append(separators_.second, value.origin());
        write(member.second, level + 1);
      });
    } else {
      out.append(scalar(value), value.origin());
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.kind() == Value::Kind::none) return "null";
    if (value.kind() == Value::Kind::boolean) return value.is_true() ? "true" : "false";
    if (!value.is_number()) fail<DataError>("JSON cannot hold {}", value.describe());
    if (std::isfinite(value.real())) return text_of(value).bytes();
    return std::isnan(value.real()) ? "NaN" : value.real() > 0 ? "Infinity" : "-Infinity";
  }

  template <class Items, class WriteItem>
  void write_items(const Items& items, string_view brackets, Origin origin, int level, const WriteItem& write_item) {
    const auto break_line = [&](int indents) {
      if (!style_.indent) return;
      out.append("\n", origin);
      while (indents-- > 0) out.append(*style_.indent, origin);
    };
    out.append(brackets.substr(0, 1), origin);
    for (const auto& item : items) {
      if (&item != items.data()) out.append(separators_.first, origin);
      break_line(level + 1);
      write_item(item);
    }
    if (!items.empty()) break_line(level);
    out.append(brackets.substr(1), origin);
  }

  const JsonStyle& style_;
  std::pair<std::string, std::string> separators_;
};

}  // namespace

void append_value(Text& text, const Value& value) {
  if (value.is_text()) {
    text.append(value.text());
  } else if (value.is_defined()) {
    append_literal(text, value);
  }
}

Text text_of(const Value& value) {
  if (value.is_text()) return value.text();
  Text text;
  append_value(text, value);
  return text;
}

Text to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value, 0);
  return std::move(writer.out);
}

Text format_percent(const Text& pattern, const List& values) {
  Text out;
  size_t used = 0;
  string_view rest = pattern.bytes();
  for (size_t at = 0; (at = rest.find('%')) != rest.npos; rest.remove_prefix(at + 2)) {
    out.append(pattern.slice(rest.substr(0, at)));
    const string_view code = rest.substr(at, 2);
    require<DataError>(code == "%%" || code == "%s" || code == "%d", "formats other than %s and %d are not supported");
    require<DataError>(code == "%%" || used < values.size(), "the format has too few arguments");
    append_value(out, code == "%%" ? "%" : code == "%s" ? values[used++] : values[used++].integer());
  }
  require<DataError>(used == values.size(), "the format has too many arguments");
  out.append(pattern.slice(rest));
  return out;
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  Text out;
  size_t next = 0;
  string_view rest = pattern.bytes();
  for (size_t at = 0, end = 0; (at = rest.find_first_of("{}")) != rest.npos; rest.remove_prefix(end + 1)) {
    const bool doubled = rest.substr(at).starts_with(std::string(2, rest[at]));
    end = doubled ? at + 1 : rest.find('}', at);
    require<DataError>(end != rest.npos && end > at, "the format has a single brace");
    out.append(pattern.slice(rest.substr(0, at + (doubled ? 1 : 0))));
    if (doubled) continue;
    const string_view field = rest.substr(at + 1, end - at - 1);
    const auto named = std::ranges::find(arguments.named, field, [](const auto& argument) { return argument.first; });
    const size_t index = field.empty() ? next++ : field.size() == 1 ? field[0] - '0' : string_view::npos;
    require<DataError>(named != arguments.named.end() || index < arguments.positional.size(),
                       "the format's field {{{}}} has no argument, or is not supported", field);
    append_value(out, named != arguments.named.end() ? named->second : arguments[index]);
  }
  out.append(pattern.slice(rest));
  return out;
}

}  // namespace braid::jinja
