// Jinja's filters and tests, and Transformers' `tojson`.

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "core/check.h"
#include "data/jinja/builtins.h"
#include "data/jinja/format.h"

namespace braid::jinja {
namespace {

using std::string_view;
using Self = const Value&;
using Given = const Arguments&;

Value generator(List items) { return {std::move(items), Value::Sequence::generator}; }

Value call_method(string_view name, const Value& subject, Arguments arguments = {}) {
  return get_attribute(text_of(subject), name).object().call(std::move(arguments));
}

// Follows a path such as "function.name", or stays at `item` without one.
Value follow(Value item, const Value& path) {
  if (!path.is_text()) return path.is_set() ? get_item(item, path) : item;
  const std::vector<string_view> steps = split(path.bytes(), ".", most_value_depth);
  for (const string_view step : steps) {
    int64_t index = 0;
    const bool is_index = !step.empty() && std::from_chars(step.begin(), step.end(), index).ptr == step.end();
    item = get_item(item, is_index ? Value(index) : Value(std::string(step)));
  }
  return item;
}

// Items with the keys that order them.
std::vector<std::pair<Value, Value>> keyed(const Value& sequence, const Value& case_sensitive, const Value& path) {
  std::vector<std::pair<Value, Value>> items;
  for (const Value& item : elements_of(sequence)) {
    const Value key = follow(item, path);
    items.emplace_back(key.is_text() && !case_sensitive.is_true() ? change_case(key.text(), Case::lower) : key, item);
  }
  return items;
}

List sorted(const Value& sequence, bool reverse, const Value& case_sensitive, const Value& path) {
  auto items = keyed(sequence, case_sensitive, path);
  std::ranges::stable_sort(items, [&](const auto& a, const auto& b) {
    return reverse ? compare(b.first, a.first) < 0 : compare(a.first, b.first) < 0;
  });
  List result;
  for (auto& item : items) result.push_back(std::move(item.second));
  return result;
}

template <bool largest>
Value extreme(Self self, Given given) {
  return item_of(sorted(self, largest, given[0], given[1]), int64_t{0});
}

Value unique(Self self, Given given) {
  std::set<std::string> seen;
  List items;
  for (const auto& [key, item] : keyed(self, given[0], given[1])) {
    if (seen.insert(text_of(List(1, key)).bytes()).second) items.push_back(item);
  }
  return generator(std::move(items));
}

Value join(Self self, Given given) {
  Text text;
  bool first = true;
  for (const Value& item : elements_of(self)) {
    if (!std::exchange(first, false)) append_value(text, given[0]);
    append_value(text, follow(item, given[1]));
  }
  return text;
}

Value sum(Self self, Given given) {
  Value total = given[1].is_defined() ? given[1] : int64_t{0};
  require<DataError>(total.is_number(), "the sum of anything but numbers is not supported");
  for (const Value& item : elements_of(self)) total = apply_operator("+", total, follow(item, given[0]));
  return total;
}

Arguments without_first(Arguments arguments, size_t count) {
  List& values = arguments.positional;
  values.erase(values.begin(), values.begin() + std::min(count, values.size()));
  return arguments;
}

// A filter that works on each item could otherwise do the work of a loop in one step.
void require_affordable(const List& items, const Arguments& arguments) {
  size_t weight = Value(arguments.positional).weight();
  for (const auto& argument : arguments.named) weight += argument.second.weight();
  require<DataError>(items.size() <= most_value_bytes / weight, "a filter has too many items for such arguments");
}

Value map(Self self, Given given) {
  List items = self.is_true() ? elements_of(self) : List{};
  require_affordable(items, given);
  Arguments rest = without_first(given, 1);
  if (given.positional.empty()) rest.bind("map", std::array<string_view, 2>{"attribute", "default"});
  require<DataError>(!given[0].is("map"), "mapping map is not supported");
  size_t weight = 0;
  for (Value& item : items) {
    item = given.positional.empty() ? follow(item, rest[0]) : apply_filter(given[0].bytes(), item, rest);
    if (given.positional.empty() && !item.is_defined() && rest[1].is_set()) item = rest[1];
    require<DataError>((weight += item.weight()) <= most_value_bytes, "the result of map is too large");
  }
  return generator(std::move(items));
}

template <bool keeps, bool by_attribute>
Value select(Self self, Given given) {
  List items = self.is_true() ? elements_of(self) : List{};
  require_affordable(items, given);
  const Value& test = given[by_attribute ? 1 : 0];
  const Arguments rest = without_first(given, by_attribute ? 2 : 1);
  std::erase_if(items, [&](const Value& item) {
    const Value subject = by_attribute ? follow(item, given[0]) : item;
    return keeps != (test.is_defined() ? apply_test(test.bytes(), subject, rest) : subject.is_true());
  });
  return generator(std::move(items));
}

std::string indentation(const Value& width) {
  return (width.is_text() ? width : apply_operator("*", " ", width)).bytes();
}

Value tojson(Self self, Given given) {
  JsonStyle style{.ensure_ascii = given[0].is_true(), .sort_keys = given[3].is_true()};
  if (given[1].is_set()) style.indent = indentation(given[1]);
  if (given[2].is_set())
    style.separators = {item_of(given[2], int64_t{0}).bytes(), item_of(given[2], int64_t{1}).bytes()};
  return to_json(self, style);
}

Value indent(Self self, Given given) {
  const std::string prefix = given[0].is_defined() ? indentation(given[0]) : "    ";
  Text source = self.text();
  source.append("\n");
  Text text;
  for (const string_view line : split_lines(source.bytes())) {
    const bool first = line.data() == source.bytes().data();
    if (!first) text.append("\n");
    if (first ? given[1].is_true() : !line.empty() || given[2].is_true()) text.append(prefix);
    text.append(source.slice(line));
  }
  return text;
}

std::optional<double> as_real(const Value& value) {
  if (!value.is_text()) return value.is_number() || !value.is_defined() ? std::optional(value.real()) : std::nullopt;
  string_view digits = strip(value.bytes());
  if (digits.starts_with('+')) digits.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  return error == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

Value to_integer(Self self, Given given) {
  if (self.is_whole()) return self.integer();
  const std::optional<double> number = as_real(self);
  if (!number || !std::isfinite(*number)) return given[0].is_defined() ? given[0] : int64_t{0};
  require<DataError>(std::abs(*number) < 0x1p53, "integers beyond 53 bits are not supported here");
  return static_cast<int64_t>(*number);
}

Value to_real(Self self, Given given) {
  const std::optional<double> number = as_real(self);
  return number ? *number : given[0].is_defined() ? given[0] : 0.0;
}

// Printing rounds the exact binary value to even, as Python does.
Value round(Self self, Given given) {
  const int64_t digits = given[0].is_defined() ? given[0].integer() : 0;
  require<DataError>(digits >= 0 && digits < 100, "rounding to {} digits is not supported", digits);
  return self.is_whole() ? self : to_real(fmt::format("{:.{}f}", self.real(), digits), {});
}

Value or_default(Self self, Given given) {
  if (given[1].is_true() ? self.is_true() : self.is_defined()) return self;
  return given.positional.empty() ? "" : given[0];
}

Value mark_safe(Self self, Given /*given*/) {
  Text text = text_of(self);
  text.is_markup = true;
  return text;
}

Value escape(Self self, Given /*given*/) { return escape_html(text_of(self)); }
Value length(Self self, Given /*given*/) { return length_of(self); }

const std::vector<Builtin> filter_table{
    {"abs", [](Self self, Given) { return self.real() < 0 ? apply_operator("-", int64_t{0}, self) : self; }},
    {"capitalize", [](Self self, Given) { return call_method("capitalize", self); }},
    {"count", length},
    {"d", or_default, "default_value boolean"},
    {"default", or_default, "default_value boolean"},
    {"dictsort",
     [](Self self, Given given) -> Value {
       return sorted(pairs_of(self.dict()), given[2].is_true(), given[0], int64_t{given[1].is("value") ? 1 : 0});
     },
     "case_sensitive by reverse"},
    {"e", escape},
    {"escape", escape},
    {"first", [](Self self, Given) { return item_of(elements_of(self), int64_t{0}); }},
    {"float", to_real, "default"},
    {"format", [](Self self, Given given) -> Value { return format_percent(text_of(self), given.positional); }, "*"},
    {"indent", indent, "width first blank"},
    {"int", to_integer, "default"},
    {"items", [](Self self, Given) { return generator(self.is_defined() ? pairs_of(self.dict()) : List{}); }},
    {"join", join, "d attribute"},
    {"last", [](Self self, Given) { return item_of(elements_of(self), int64_t{-1}); }},
    {"length", length},
    {"list", [](Self self, Given) -> Value { return elements_of(self); }},
    {"lower", [](Self self, Given) { return call_method("lower", self); }},
    {"map", map, "*"},
    {"max", extreme<true>, "case_sensitive attribute"},
    {"min", extreme<false>, "case_sensitive attribute"},
    {"reject", select<false, false>, "*"},
    {"rejectattr", select<false, true>, "*"},
    {"replace",
     [](Self self, Given given) {
       return call_method("replace", self,
                          {{text_of(given[0]), text_of(given[1]), given[2].is_set() ? given[2] : Value()}});
     },
     "old new count"},
    {"reverse",
     [](Self self, Given) {
       return slice_of(self.is_text() ? self : generator(elements_of(self)), {}, {}, int64_t{-1});
     }},
    {"round", round, "precision"},
    {"safe", mark_safe},
    {"select", select<true, false>, "*"},
    {"selectattr", select<true, true>, "*"},
    {"sort", [](Self self, Given given) -> Value { return sorted(self, given[0].is_true(), given[1], given[2]); },
     "reverse case_sensitive attribute"},
    {"string", [](Self self, Given) -> Value { return self.is_text() ? self : text_of(self); }},
    {"sum", sum, "attribute start"},
    {"title", [](Self self, Given) -> Value { return change_case(text_of(self), Case::jinja_title); }},
    {"tojson", tojson, "ensure_ascii indent separators sort_keys"},
    {"trim", [](Self self, Given given) { return call_method("strip", self, given); }, "chars"},
    {"unique", unique, "case_sensitive attribute"},
    {"upper", [](Self self, Given) { return call_method("upper", self); }},
};

}  // namespace

Value apply_filter(string_view name, const Value& subject, Arguments arguments) {
  const auto filter = std::ranges::lower_bound(filter_table, name, {}, &Builtin::name);
  require<DataError>(filter != filter_table.end() && filter->name == name, "the filter {} is not supported", name);
  return filter->call(subject, std::move(arguments));
}

bool apply_test(string_view name, const Value& subject, const Arguments& arguments) {
  using enum Value::Kind;
  const Value::Kind kind = subject.kind();
  if (name == "defined") return kind != undefined;
  if (name == "undefined") return kind == undefined;
  if (name == "none") return kind == none;
  if (name == "string") return kind == text;
  if (name == "mapping") return kind == dict;
  if (name == "iterable" || name == "sequence")
    return kind == undefined || kind == text || kind == list || kind == dict;
  if (name == "boolean") return kind == boolean;
  if (name == "true" || name == "false") return kind == boolean && subject.is_true() == (name == "true");
  if (name == "integer") return kind == integer;
  if (name == "float") return kind == real;
  if (name == "number") return subject.is_number();
  if (name == "callable") return kind == object || kind == undefined;
  if (name == "sameas") return kind == arguments[0].kind() && subject == arguments[0];
  if (name == "odd" || name == "even") return apply_operator("%", subject, int64_t{2}) == Value(name == "odd");
  if (name == "divisibleby") return !apply_operator("%", subject, arguments[0]).is_true();

  constexpr auto comparisons = std::to_array<std::pair<string_view, string_view>>({{"eq", "=="},
                                                                                   {"equalto", "=="},
                                                                                   {"ne", "!="},
                                                                                   {"lt", "<"},
                                                                                   {"lessthan", "<"},
                                                                                   {"le", "<="},
                                                                                   {"gt", ">"},
                                                                                   {"greaterthan", ">"},
                                                                                   {"ge", ">="},
                                                                                   {"in", "in"}});
  for (const auto& [word, symbol] : comparisons) {
    if (name == word || name == symbol) return apply_operator(symbol, subject, arguments[0]).is_true();
  }
  fail<DataError>("the test {} is not supported", name);
}

}  // namespace braid::jinja
