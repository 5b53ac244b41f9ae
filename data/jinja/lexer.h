#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid::jinja {

struct Token {
  enum class Kind : std::uint8_t {
    data,  ///< Text between tags, after the rules for white space.
    open_output,
    open_statement,
    close,
    name,
    string,  ///< With its escapes resolved.
    integer,
    real,
    symbol,
    end,
  };

  Kind kind;
  std::string text;
  int line;
};

/// Follows Transformers' settings, trim_blocks and lstrip_blocks. A DataError starts with `name` and the line.
std::vector<Token> lex_template(std::string_view source, std::string_view name);
/// The same for one expression without a tag around it.
std::vector<Token> lex_expression(std::string_view source, std::string_view name);

}  // namespace braid::jinja
