#pragma once

// The subset of Jinja that chat templates use, as Transformers sets it up: docs/chats.md lists it.
//
// A template comes from a stranger. It sees its variables and nothing else, and all that it does is bounded: lexer.h
// and parser.h make a tree of bounded height, value.h bounds each value, and rendering has a budget.

#include <chrono>
#include <set>

#include "data/jinja/parser.h"

namespace braid::jinja {

inline constexpr std::int64_t most_template_bytes = 1 << 20;

struct Context {
  Dict variables;
  std::chrono::year_month_day today;  ///< For strftime_now().
};

/// Threads may share it. Every error starts with its name and a line. It is a ConfigError once the budget is
/// spent, so that no caller tries another input, and otherwise a DataError.
class Template {
 public:
  /// `source` is UTF-8.
  Template(std::string_view source, std::string name);

  /// Work and output may grow with the variables, and work also with the square of their longest list, since templates
  /// look through a chat again at each of its messages.
  Text render(const Context& context) const;

  const std::string& name() const { return name_; }
  /// Whether it has a variable, an attribute or a string that is just this word.
  bool mentions(std::string_view word) const { return words_.contains(word); }

 private:
  std::string name_;
  Node root_;
  std::set<std::string, std::less<>> words_;
};

}  // namespace braid::jinja
