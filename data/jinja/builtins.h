#pragma once

// What a template can do with values: operators, filters, tests, and the methods of strings and dictionaries. Nothing
// here reaches beyond its arguments. One that does not exist throws a DataError with its name.

#include "data/jinja/value.h"

namespace braid::jinja {

/// Arithmetic, `~`, comparisons and `in`.
Value apply_operator(std::string_view symbol, Value left, const Value& right);

Value apply_filter(std::string_view name, const Value& subject, Arguments arguments);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);

/// `object.name`, which is a method before it is a dictionary's item. `name` must outlive the result.
Value get_attribute(const Value& object, std::string_view name);
/// `object[key]`, which is the other way round.
Value get_item(const Value& object, const Value& key);

/// A dictionary's `items()`.
List pairs_of(const Dict& dict);

/// A filter or a method.
struct Builtin {
  std::string_view name;
  Value (*function)(const Value& self, const Arguments& arguments);
  /// Their names, with spaces between them. With "*", it gets its arguments as they are given.
  std::string_view parameters;

  Value call(const Value& self, Arguments arguments) const {
    if (parameters != "*" && (!arguments.positional.empty() || !arguments.named.empty()))
      arguments.bind(name, split(parameters, std::nullopt));
    return function(self, arguments);
  }
};

}  // namespace braid::jinja
