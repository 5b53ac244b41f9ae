#pragma once

// The values of a template, which are those of JSON as Python holds them, and Jinja's `undefined`. They never change,
// so copies share their content. An operation that Python would refuse throws a DataError.

#include <compare>
#include <memory>
#include <span>
#include <variant>

#include "data/jinja/text.h"

namespace braid::jinja {

class Object;
class Value;
using List = std::vector<Value>;
/// In the order of insertion, and searched from the start.
using Dict = std::vector<std::pair<Value, Value>>;

inline constexpr int most_value_depth = 100;
inline constexpr std::size_t most_dict_keys = 1024;

class Value {
 public:
  enum class Kind : std::uint8_t { undefined, none, boolean, integer, real, text, list, dict, object };
  /// A tuple prints otherwise, and the generator that a filter such as `select` gives is true even if it is empty.
  enum class Sequence : std::uint8_t { list, tuple, generator };

  Value() = default;
  Value(std::nullptr_t) : data_(nullptr) {}
  Value(bool flag) : data_(flag) {}
  Value(std::int64_t number) : data_(number) {}
  Value(double number) : data_(number) {}
  Value(Text text) : data_(std::make_shared<Text>(std::move(text))) {}
  Value(std::string text) : Value(Text(std::move(text))) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(List items, Sequence sequence = Sequence::list);
  Value(Dict members);
  Value(std::shared_ptr<Object> object) : data_(std::move(object)) {}

  /// `name` is for messages, and must outlive the value.
  static Value undefined(std::string_view name) {
    Value value;
    value.data_ = name;
    return value;
  }

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is_defined() const { return kind() != Kind::undefined; }
  /// Neither undefined nor none.
  bool is_set() const { return kind() > Kind::none; }
  bool is_whole() const { return kind() == Kind::boolean || kind() == Kind::integer; }
  bool is_number() const { return is_whole() || kind() == Kind::real; }
  bool is_text() const { return kind() == Kind::text; }
  bool is_list() const { return kind() == Kind::list; }
  bool is_dict() const { return kind() == Kind::dict; }
  /// Python's `bool()`.
  bool is_true() const;
  bool is(std::string_view text) const { return is_text() && bytes() == text; }

  // Each of these throws for a value of another kind.
  std::int64_t integer() const;
  double real() const;
  const Text& text() const;
  const std::string& bytes() const { return text().bytes(); }
  const List& list() const;
  Sequence sequence() const;
  const Dict& dict() const;
  Object& object() const;

  /// A dictionary's value, and undefined for a missing key or anything but a dictionary.
  const Value& operator[](std::string_view key) const;
  const Value& find(const Value& key) const;

  /// Such as "a list", or "x, which is undefined".
  std::string describe() const;
  /// About the bytes of a copy that shares nothing, which is what reading all of it costs.
  std::size_t weight() const;
  int depth() const;

  /// Of anything but a string, whose bytes have their own. It labels the text that the value is turned into.
  Origin origin() const { return origin_; }
  /// A copy of which every part has this origin.
  Value with_origin(Origin origin) const;
  /// A copy of a string that this must outlive. It counts no references, which threads would contend for.
  Value borrowed() const;
  /// Moves a string's content out if no other value shares it.
  Text take_text() &&;

 private:
  template <class Items>
  struct Container {
    Items items;
    Sequence sequence = Sequence::list;
    std::size_t weight = 0;
    int depth = 1;

    void count(const Value& item);
  };

  template <class T>
  const T& as(std::string_view wanted) const;

  std::variant<std::string_view, std::nullptr_t, bool, std::int64_t, double, std::shared_ptr<Text>,
               std::shared_ptr<const Container<List>>, std::shared_ptr<const Container<Dict>>, std::shared_ptr<Object>>
      data_;
  Origin origin_ = no_origin;
};

struct Arguments {
  List positional;
  std::vector<std::pair<std::string_view, Value>> named;

  /// Undefined past the end.
  const Value& operator[](std::size_t index) const;
  /// Moves the named ones to their places among `parameters`, and refuses any that `function` does not take.
  void bind(std::string_view function, std::span<const std::string_view> parameters);
};

/// What is not data: a function, a namespace, or a loop's state.
class Object {
 public:
  virtual ~Object() = default;

  /// Such as "a namespace".
  virtual std::string_view name() const = 0;
  virtual Value attribute(std::string_view /*name*/) const { return {}; }
  virtual Value call(Arguments&& arguments) const;
  /// A value that it keeps in being, such as a method's string, and that counts towards its depth.
  virtual Value held() const { return {}; }
};

/// `held` is a value that `function` has captured.
Value make_function(std::function<Value(Arguments)> function, Value held = {});

/// Replaces the value of a key that is there already.
void set_member(Dict& dict, Value key, Value value);

bool operator==(const Value& left, const Value& right);
std::partial_ordering compare(const Value& left, const Value& right);
/// Python's `item in container`.
bool contains(const Value& container, const Value& item);
/// What a loop goes through: a list's items, a dictionary's keys, or a string's characters.
List elements_of(const Value& value);
std::int64_t length_of(const Value& value);
/// `container[key]`, which is undefined where there is no such item.
Value item_of(const Value& container, const Value& key);
/// `sequence[start:stop:step]`, any of which may be unset.
Value slice_of(const Value& sequence, const Value& start, const Value& stop, const Value& step);

}  // namespace braid::jinja
