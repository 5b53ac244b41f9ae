#include <algorithm>

#include "core/check.h"
#include "data/jinja/builtins.h"
#include "data/jinja/format.h"

namespace braid::jinja {
namespace {

using std::string_view;
using Self = const Value&;
using Given = const Arguments&;

std::optional<string_view> bytes_if_set(const Value& value) {
  return value.is_set() ? std::optional<string_view>(value.bytes()) : std::nullopt;
}

int64_t limit_of(const Value& count) { return count.is_defined() ? count.integer() : -1; }

List slices(const Value& text, const std::vector<string_view>& parts) {
  List items;
  for (const string_view part : parts) items.emplace_back(text.text().slice(part));
  return items;
}

template <Sides sides>
Value stripped(Self self, Given given) {
  return self.text().slice(strip(self.bytes(), sides, bytes_if_set(given[0])));
}

template <Case wanted>
Value recased(Self self, Given /*given*/) {
  return change_case(self.text(), wanted);
}

template <bool at_start>
Value has_affix(Self self, Given given) {
  return std::ranges::any_of(given[0].is_list() ? given[0].list() : List(1, given[0]), [&](const Value& affix) {
    return at_start ? self.bytes().starts_with(affix.bytes()) : self.bytes().ends_with(affix.bytes());
  });
}

template <bool at_start>
Value without_affix(Self self, Given given) {
  if (!has_affix<at_start>(self, given).is_true()) return self;
  const size_t cut = given[0].bytes().size();
  return self.text().slice(string_view(self.bytes()).substr(at_start ? cut : 0, self.bytes().size() - cut));
}

Value reversed(const Value& sequence) { return slice_of(sequence, {}, {}, int64_t{-1}); }

// Splitting from the right is splitting the mirror image from the left.
Value split_from_right(Self self, Given given) {
  const Value mirrored = reversed(self);
  const Value separator = given[0].is_set() ? reversed(given[0]) : Value();
  List parts = slices(mirrored, split(mirrored.bytes(), bytes_if_set(separator), limit_of(given[1])));
  std::ranges::transform(parts, parts.begin(), reversed);
  return reversed(std::move(parts));
}

Value index_in_text(Self self, Given given) {
  const size_t at = find(self.bytes(), given[0].bytes());
  return at == string_view::npos ? int64_t{-1} : length_of(self.bytes().substr(0, at));
}

const std::vector<Builtin> text_methods{
    {"capitalize", recased<Case::sentence>},
    {"count", [](Self self, Given given) -> Value { return std::ssize(split(self.bytes(), given[0].bytes())) - 1; },
     "sub"},
    {"endswith", has_affix<false>, "suffix"},
    {"find", index_in_text, "sub"},
    {"format", [](Self self, Given given) -> Value { return format_braces(self.text(), given); }, "*"},
    {"isspace", [](Self self, Given) -> Value { return self.is_true() && is_blank(self.bytes()); }},
    {"join", [](Self self, Given given) { return apply_filter("join", given[0], {{self}}); }, "iterable"},
    {"lower", recased<Case::lower>},
    {"lstrip", stripped<Sides::left>, "chars"},
    {"removeprefix", without_affix<true>, "prefix"},
    {"removesuffix", without_affix<false>, "suffix"},
    {"replace",
     [](Self self, Given given) -> Value {
       return replace(self.text(), given[0].bytes(), given[1].text(), limit_of(given[2]));
     },
     "old new count"},
    {"rsplit", split_from_right, "sep maxsplit"},
    {"rstrip", stripped<Sides::right>, "chars"},
    {"split",
     [](Self self, Given given) -> Value {
       return slices(self, split(self.bytes(), bytes_if_set(given[0]), limit_of(given[1])));
     },
     "sep maxsplit"},
    {"splitlines", [](Self self, Given) -> Value { return slices(self, split_lines(self.bytes())); }},
    {"startswith", has_affix<true>, "prefix"},
    {"strip", stripped<Sides::both>, "chars"},
    {"title", recased<Case::title>},
    {"upper", recased<Case::upper>},
};

// Those that would change a dictionary or a list are missing, as in Transformers' sandbox.
const std::vector<Builtin> dict_methods{
    {"copy", [](Self self, Given) { return self; }},
    {"get",
     [](Self self, Given given) -> Value {
       return contains(self, given[0]) ? self.find(given[0]) : given.positional.size() > 1 ? given[1] : nullptr;
     },
     "key default"},
    {"items", [](Self self, Given) -> Value { return pairs_of(self.dict()); }},
    {"keys", [](Self self, Given) -> Value { return elements_of(self); }},
    {"values",
     [](Self self, Given) -> Value {
       List values;
       for (const auto& member : self.dict()) values.push_back(member.second);
       return values;
     }},
};

Value method_of(const Value& object, string_view name) {
  if (!object.is_defined()) fail<DataError>("cannot look into {}", object.describe());
  if (object.kind() == Value::Kind::object) return object.object().attribute(name);
  if (!object.is_text() && !object.is_dict()) return {};
  const std::vector<Builtin>& methods = object.is_text() ? text_methods : dict_methods;
  const auto method = std::ranges::find(methods, name, &Builtin::name);
  if (method == methods.end()) return {};
  return make_function([object, method](Arguments arguments) { return method->call(object, std::move(arguments)); },
                       object);
}

}  // namespace

Value get_attribute(const Value& object, string_view name) {
  if (Value method = method_of(object, name); method.is_defined()) return method;
  const Value& item = object[name];
  return item.is_defined() ? item : Value::undefined(name);
}

Value get_item(const Value& object, const Value& key) {
  if (Value item = item_of(object, key); item.is_defined()) return item;
  return method_of(object, key.is_text() ? string_view(key.bytes()) : "");
}

List pairs_of(const Dict& dict) {
  List pairs;
  for (const auto& [key, value] : dict) pairs.emplace_back(List{key, value}, Value::Sequence::tuple);
  return pairs;
}

}  // namespace braid::jinja
