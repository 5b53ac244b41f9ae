#include "data/jinja/value.h"

#include <algorithm>
#include <array>

#include <braid/core/text.h>
#include "core/check.h"

namespace braid::jinja {
namespace {

using Kind = Value::Kind;

const Value nothing;

class Function final : public Object {
 public:
  Function(std::function<Value(Arguments)> function, Value held)
      : function_(std::move(function)), held_(std::move(held)) {}

  std::string_view name() const override { return "a function"; }
  Value call(Arguments&& arguments) const override { return function_(std::move(arguments)); }
  Value held() const override { return held_; }

 private:
  std::function<Value(Arguments)> function_;
  Value held_;
};

// The indices that Python's slice takes from a sequence of this length.
std::vector<int64_t> sliced_indices(int64_t length, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is_set() ? std::clamp(step.integer(), -length - 1, length + 1) : 1;
  require<DataError>(stride != 0, "a slice's step is zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + length;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (!given.is_set()) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t end = bound(stop, stride > 0 ? highest : lowest);
  std::vector<int64_t> indices;
  for (int64_t at = bound(start, stride > 0 ? lowest : highest); stride > 0 ? at < end : at > end; at += stride)
    indices.push_back(at);
  return indices;
}

}  // namespace

template <class Items>
void Value::Container<Items>::count(const Value& item) {
  weight += item.weight();
  depth = std::max(depth, item.depth() + 1);
  if (weight > most_value_bytes)
    fail<DataError>("a list or dictionary grows beyond {}", format_bytes(most_value_bytes));
  require<DataError>(depth <= most_value_depth, "values are nested more than {} deep", most_value_depth);
}

Value::Value(List items, Sequence sequence) {
  auto list = std::make_shared<Container<List>>(Container<List>{std::move(items), sequence});
  for (const Value& item : list->items) list->count(item);
  data_ = std::move(list);
}

Value::Value(Dict members) {
  auto dict = std::make_shared<Container<Dict>>(Container<Dict>{std::move(members)});
  for (const auto& [key, value] : dict->items) {
    dict->count(key);
    dict->count(value);
  }
  data_ = std::move(dict);
}

template <class T>
const T& Value::as(std::string_view wanted) const {
  const T* held = std::get_if<T>(&data_);
  if (held == nullptr) fail<DataError>("expected {}, but got {}", wanted, describe());
  return *held;
}

int64_t Value::integer() const { return kind() == Kind::boolean ? std::get<bool>(data_) : as<int64_t>("an integer"); }
double Value::real() const { return is_whole() ? static_cast<double>(integer()) : as<double>("a number"); }
const Text& Value::text() const { return *as<std::shared_ptr<Text>>("a string"); }
const List& Value::list() const { return as<std::shared_ptr<const Container<List>>>("a list")->items; }
Value::Sequence Value::sequence() const { return as<std::shared_ptr<const Container<List>>>("a list")->sequence; }
const Dict& Value::dict() const { return as<std::shared_ptr<const Container<Dict>>>("a dictionary")->items; }
Object& Value::object() const { return *as<std::shared_ptr<Object>>("a function"); }

bool Value::is_true() const {
  if (is_number()) return real() != 0;
  if (is_text()) return !bytes().empty();
  if (is_list()) return !list().empty() || sequence() == Sequence::generator;
  return is_dict() ? !dict().empty() : is_set();
}

const Value& Value::operator[](std::string_view key) const {
  if (!is_dict()) return nothing;
  const auto found = std::ranges::find_if(dict(), [&](const auto& member) { return member.first.is(key); });
  return found == dict().end() ? nothing : found->second;
}

const Value& Value::find(const Value& key) const {
  const auto found = std::ranges::find(dict(), key, &Dict::value_type::first);
  return found == dict().end() ? nothing : found->second;
}

std::string Value::describe() const {
  constexpr std::array names{"an undefined value", "none",     "a boolean", "an integer",
                             "a number",           "a string", "a list",    "a dictionary"};
  if (kind() == Kind::object) return std::string(object().name());
  const auto* name = std::get_if<std::string_view>(&data_);
  return name != nullptr && !name->empty() ? fmt::format("{}, which is undefined", *name) : names[data_.index()];
}

size_t Value::weight() const {
  if (is_text()) return 4 * sizeof(Value) + text().size() + text().spans().size() * sizeof(Text::Span);
  if (is_list()) return 4 * sizeof(Value) + std::get<std::shared_ptr<const Container<List>>>(data_)->weight;
  if (is_dict()) return 4 * sizeof(Value) + std::get<std::shared_ptr<const Container<Dict>>>(data_)->weight;
  return sizeof(Value);
}

int Value::depth() const {
  if (is_list()) return std::get<std::shared_ptr<const Container<List>>>(data_)->depth;
  if (is_dict()) return std::get<std::shared_ptr<const Container<Dict>>>(data_)->depth;
  return kind() == Kind::object ? object().held().depth() + 1 : 0;
}

Value Value::with_origin(Origin origin) const {
  if (is_text()) return Text(bytes(), origin);
  Value copy = *this;
  if (is_list()) {
    List items;
    for (const Value& item : list()) items.push_back(item.with_origin(origin));
    copy = std::move(items);
  } else if (is_dict()) {
    Dict members;
    for (const auto& [key, value] : dict()) members.emplace_back(key.with_origin(origin), value.with_origin(origin));
    copy = std::move(members);
  }
  copy.origin_ = origin;
  return copy;
}

Value Value::borrowed() const {
  if (!is_text()) return *this;
  Value copy;
  copy.data_ = std::shared_ptr<Text>(std::shared_ptr<void>(), std::get<std::shared_ptr<Text>>(data_).get());
  return copy;
}

Text Value::take_text() && {
  const auto& held = as<std::shared_ptr<Text>>("a string");
  if (held.use_count() == 1) return std::move(*held);
  return *held;
}

const Value& Arguments::operator[](size_t index) const {
  return index < positional.size() ? positional[index] : nothing;
}

void Arguments::bind(std::string_view function, std::span<const std::string_view> parameters) {
  const size_t given = positional.size();
  require<DataError>(given <= parameters.size(), "{} with {} arguments is not supported", function, given);
  for (auto& [name, value] : std::exchange(named, {})) {
    const size_t index = std::ranges::find(parameters, name) - parameters.begin();
    require<DataError>(index < parameters.size(), "the argument {} of {} is not supported", name, function);
    require<DataError>(index >= given, "{} gets {} twice", function, name);
    positional.resize(std::max(positional.size(), index + 1));
    positional[index] = std::move(value);
  }
}

Value Object::call(Arguments&& /*arguments*/) const { fail<DataError>("{} cannot be called", name()); }

Value make_function(std::function<Value(Arguments)> function, Value held) {
  return std::shared_ptr<Object>(std::make_shared<Function>(std::move(function), std::move(held)));
}

void set_member(Dict& dict, Value key, Value value) {
  if (const auto found = std::ranges::find(dict, key, &Dict::value_type::first); found != dict.end()) {
    found->second = std::move(value);
    return;
  }
  require<DataError>(dict.size() < most_dict_keys, "a dictionary has more than {} keys", most_dict_keys);
  require<DataError>(key.depth() == 0, "{} as a dictionary's key is not supported", key.describe());
  dict.emplace_back(std::move(key), std::move(value));
}

bool operator==(const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return std::is_eq(compare(left, right));
  if (left.kind() != right.kind()) return false;
  if (left.is_text()) return left.bytes() == right.bytes();
  if (left.is_list()) return left.sequence() == right.sequence() && left.list() == right.list();
  if (left.kind() == Kind::object) return &left.object() == &right.object();
  if (!left.is_dict() || &left.dict() == &right.dict()) return true;
  return left.dict().size() == right.dict().size() && std::ranges::all_of(left.dict(), [&](const auto& member) {
           return right.find(member.first) == member.second;
         });
}

std::partial_ordering compare(const Value& left, const Value& right) {
  if (left.is_whole() && right.is_whole()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.real() <=> right.real();
  if (left.is_text() && right.is_text()) return left.bytes() <=> right.bytes();
  if (!left.is_list() || !right.is_list())
    fail<DataError>("{} cannot be ordered with {}", left.describe(), right.describe());
  const auto [first, second] = std::ranges::mismatch(left.list(), right.list());
  if (first != left.list().end() && second != right.list().end()) return compare(*first, *second);
  return left.list().size() <=> right.list().size();
}

bool contains(const Value& container, const Value& item) {
  if (container.is_text()) return find(container.bytes(), item.bytes()) != std::string::npos;
  if (container.is_dict()) return std::ranges::count(container.dict(), item, &Dict::value_type::first) > 0;
  return container.is_defined() && std::ranges::count(container.list(), item) > 0;
}

List elements_of(const Value& value) {
  List elements;
  if (value.is_text()) {
    for (const std::string_view character : characters_of(value.bytes()))
      elements.emplace_back(value.text().slice(character));
  } else if (value.is_dict()) {
    for (const auto& member : value.dict()) elements.push_back(member.first);
  } else if (value.is_defined()) {
    elements = value.list();
  }
  return elements;
}

int64_t length_of(const Value& value) {
  if (value.is_text()) return std::ranges::count_if(value.bytes(), [](char byte) { return (byte & 0xC0) != 0x80; });
  if (value.is_dict()) return std::ssize(value.dict());
  return value.is_defined() ? std::ssize(value.list()) : 0;
}

Value item_of(const Value& container, const Value& key) {
  if (container.is_dict()) return container.find(key);
  if (!key.is_whole() || (!container.is_list() && !container.is_text())) return {};
  const int64_t length = length_of(container);
  const int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  return container.is_list() ? container.list()[index] : slice_of(container, index, index + 1, {});
}

Value slice_of(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  if (sequence.is_list()) {
    List items;
    for (const int64_t index : sliced_indices(length_of(sequence), start, stop, step))
      items.push_back(sequence.list()[index]);
    return {std::move(items), sequence.sequence()};
  }
  const Text& text = sequence.text();
  const std::vector<std::string_view> characters = characters_of(text.bytes());
  const std::vector<int64_t> indices = sliced_indices(std::ssize(characters), start, stop, step);
  if (indices.empty()) return text.slice(std::string_view(text.bytes()).substr(0, 0));
  if (indices.back() - indices.front() + 1 == std::ssize(indices))
    return text.slice({characters[indices.front()].begin(), characters[indices.back()].end()});
  Text picked;
  for (const int64_t index : indices) picked.append(text.slice(characters[index]));
  return picked;
}

}  // namespace braid::jinja
