#pragma once

#include "data/jinja/lexer.h"
#include "data/jinja/value.h"

namespace braid::jinja {

/// A statement or an expression. The comments give its `name` and its children, of which `absent` may stand for those
/// in brackets.
struct Node {
  enum class Kind : std::uint8_t {
    absent,

    constant,     ///< Has its `value`.
    variable,     ///< name
    list,         ///< item...
    tuple,        ///< item...
    dict,         ///< key, value, ...
    attribute,    ///< name: object
    item,         ///< object, key
    slice,        ///< object, [start], [stop], [step]
    call,         ///< function, argument...
    filter,       ///< name: subject, argument...
    test,         ///< name: subject, argument...
    keyword,      ///< name: [value]. A named argument, or a macro's parameter with its default.
    spread,       ///< name, which is * or **: the list or dictionary of arguments
    negation,     ///< operand, for `not`
    conjunction,  ///< left, right
    disjunction,  ///< left, right
    binary,       ///< name, such as "+" or "in": left, right
    choice,       ///< condition, then, [otherwise]
    capture,      ///< block, whose output is the value

    block,       ///< statement...
    scope,       ///< block, whose variables end with it
    output,      ///< value
    condition,   ///< condition, block, ..., and after those pairs perhaps the block of `else`
    loop,        ///< target, sequence, [condition], block, [block of `else`]
    assignment,  ///< target, value
    macro,       ///< name: block, parameter...
    exit_loop,   ///< `break`
    next_round,  ///< `continue`
  };

  Kind kind = Kind::absent;
  int line = 0;
  int height = 0;
  std::string name;
  Value value;
  std::vector<Node> children;

  bool present() const { return kind != Kind::absent; }
  const Node& operator[](std::size_t index) const { return children[index]; }
};

/// Bounds the recursion of all that walks a tree.
inline constexpr int most_tree_height = 200;

/// Gives a block. A DataError starts with `name` and the line.
Node parse_template(std::string_view source, std::string_view name);

/// The value of an integer or a real token. Empty if it is out of range.
std::optional<Value> number_of(const Token& token);

}  // namespace braid::jinja
