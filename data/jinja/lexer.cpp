#include "data/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/check.h"
#include "data/jinja/text.h"
#include "data/tokenizer/unicode.h"

namespace braid::jinja {
namespace {

using std::string_view;

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_name_byte(char byte) { return is_digit(byte) || byte == '_' || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'); }

class Lexer {
 public:
  Lexer(string_view source, string_view name) : rest_(source), name_(name) {}

  std::vector<Token> lex_template() {
    while (!rest_.empty()) {
      const string_view opening = lex_data(next_tag(0));
      if (opening == "{#") {
        skip_comment();
      } else if (opening == "{%" && take_bare_tag("raw", /*trims=*/false)) {
        lex_raw();
      } else if (!opening.empty()) {
        add(opening == "{{" ? Token::Kind::open_output : Token::Kind::open_statement, std::string(opening));
        lex_tag(opening == "{{" ? "}}" : "%}");
      }
    }
    return finish();
  }

  std::vector<Token> lex_expression() {
    while (skip_space(), !rest_.empty()) lex_token();
    return finish();
  }

 private:
  [[noreturn]] void refuse(string_view reason) const { fail<DataError>("{}:{}: {}", name_, line_, reason); }

  void add(Token::Kind kind, std::string text) { tokens_.push_back({kind, std::move(text), line_}); }

  std::vector<Token> finish() {
    add(Token::Kind::end, "");
    return std::move(tokens_);
  }

  string_view advance(size_t bytes) {
    const string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) starts_line_ = taken.back() == '\n';
    return taken;
  }

  bool take(string_view text) { return rest_.starts_with(text) && !advance(text.size()).empty(); }
  void skip_space() { advance(rest_.size() - strip(rest_, Sides::left).size()); }

  size_t next_tag(size_t from) const {
    for (size_t at = from; (at = rest_.find('{', at)) < rest_.size() - 1; ++at) {
      if (rest_[at + 1] == '{' || rest_[at + 1] == '%' || rest_[at + 1] == '#') return at;
    }
    return rest_.npos;
  }

  // Takes the text up to a tag at `end`, and that tag's opening, which it returns. A statement or a comment that has
  // only white space before it on its line takes that away, unless it opens with +. With -, any tag takes all.
  string_view lex_data(size_t end) {
    const bool started_line = starts_line_;
    string_view data = advance(end);
    const string_view opening = advance(2);
    if (take("-")) {
      data = strip(data, Sides::right);
    } else if (!take("+") && !opening.empty() && opening != "{{") {
      const size_t line_start = data.rfind('\n') + 1;
      if ((line_start > 0 || started_line) && is_blank(data.substr(line_start))) data = data.substr(0, line_start);
    }
    if (!data.empty()) add(Token::Kind::data, std::string(data));
    return opening;
  }

  // A statement or a comment takes the line break after it, unless it closes with +.
  bool take_closing(const std::string& closing, bool trims) {
    if (take("-" + closing)) {
      skip_space();
    } else if (take(closing)) {
      if (trims) take("\n");
    } else {
      return trims && take("+" + closing);
    }
    return true;
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == rest_.npos) refuse("the comment is never closed");
    advance(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    take_closing("#}", /*trims=*/true);
  }

  // Takes the rest of a statement that is only this word.
  bool take_bare_tag(string_view word, bool trims) {
    Lexer ahead(rest_, name_);
    ahead.skip_space();
    if (!ahead.take(word) || (ahead.skip_space(), !ahead.take_closing("%}", trims))) return false;
    advance(rest_.size() - ahead.rest_.size());
    return true;
  }

  void lex_raw() {
    for (size_t at = 0; (at = rest_.find("{%", at)) != rest_.npos; ++at) {
      Lexer ahead(rest_.substr(at), name_);
      ahead.lex_data(0);
      if (!ahead.take_bare_tag("endraw", /*trims=*/true)) continue;
      lex_data(at);
      take_bare_tag("endraw", /*trims=*/true);
      return;
    }
    refuse("raw is never ended");
  }

  // Within a dictionary, }} closes no tag.
  void lex_tag(const std::string& closing) {
    const int first_line = line_;
    for (open_braces_ = 0; skip_space(), open_braces_ > 0 || !take_closing(closing, closing == "%}"); lex_token()) {
      if (rest_.empty()) fail<DataError>("{}:{}: the tag is never closed by {}", name_, first_line, closing);
    }
    tokens_.push_back({Token::Kind::close, closing, tokens_.back().line});
  }

  void lex_token() {
    constexpr std::array<string_view, 6> pairs{"//", "**", "==", "!=", "<=", ">="};
    const char first = rest_.front();
    if (first == '"' || first == '\'') return lex_string();
    if (is_digit(first)) return lex_number();
    if (is_name_byte(first)) {
      return add(Token::Kind::name,
                 std::string(advance(std::ranges::find_if_not(rest_, is_name_byte) - rest_.begin())));
    }
    const bool is_pair = std::ranges::count(pairs, rest_.substr(0, 2)) > 0;
    if (!is_pair && string_view("+-*/%~[](){}<>=.:|,").find(first) == string_view::npos)
      refuse(fmt::format("unexpected character {}", rest_.substr(0, tokenizer::first_character(rest_).bytes)));
    open_braces_ += first == '{' ? 1 : first == '}' ? -1 : 0;
    add(Token::Kind::symbol, std::string(advance(is_pair ? 2 : 1)));
  }

  // In `a.0.1`, the digits are two indices.
  void lex_number() {
    const auto digit_at = [&](size_t at) { return at < rest_.size() && is_digit(rest_[at]); };
    const auto has_at = [&](size_t at, string_view any) {
      return at < rest_.size() && any.find(rest_[at]) != any.npos;
    };
    const auto after_digits = [&](size_t at) {
      while (digit_at(at) || (has_at(at, "_") && digit_at(at + 1))) ++at;
      return at;
    };
    const size_t whole = after_digits(0);
    size_t end = whole;
    if (tokens_.empty() || tokens_.back().kind != Token::Kind::symbol || tokens_.back().text != ".") {
      if (has_at(end, ".") && digit_at(end + 1)) end = after_digits(end + 1);
      const size_t exponent = end + (has_at(end + 1, "+-") ? 2 : 1);
      if (has_at(end, "eE") && digit_at(exponent)) end = after_digits(exponent);
    }
    std::string digits(advance(end));
    std::erase(digits, '_');
    add(end == whole ? Token::Kind::integer : Token::Kind::real, std::move(digits));
  }

  void lex_string() {
    Token token{Token::Kind::string, "", line_};
    const string_view quote = advance(1);
    while (!take(quote)) {
      if (rest_.empty()) fail<DataError>("{}:{}: the string is never closed", name_, token.line);
      if (take("\\")) {
        lex_escape(token.text);
      } else {
        token.text += advance(1);
      }
    }
    tokens_.push_back(std::move(token));
  }

  // Python's escapes. The backslash of an unknown one stays.
  void lex_escape(std::string& text) {
    constexpr string_view letters = "\\'\"abfnrtv", meanings = "\\'\"\a\b\f\n\r\t\v";
    if (rest_.empty() || take("\n")) return;
    if (const size_t at = letters.find(rest_.front()); at != letters.npos) {
      text += meanings[at];
      advance(1);
      return;
    }
    if (rest_.starts_with("N{")) refuse("the escape \\N is not supported");
    const size_t hex_digits = take("x") ? 2 : take("u") ? 4 : take("U") ? 8 : 0;
    const string_view digits = rest_.substr(0, hex_digits > 0 ? hex_digits : 3);
    uint32_t code = 0;
    const size_t used =
        std::from_chars(digits.begin(), digits.end(), code, hex_digits > 0 ? 16 : 8).ptr - digits.begin();
    if (used < hex_digits || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) refuse("an escape is no character");
    tokenizer::append_character(used > 0 ? code : '\\', text);
    advance(used);
  }

  string_view rest_;
  string_view name_;
  int line_ = 1;
  bool starts_line_ = true;
  int open_braces_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex_template(string_view source, string_view name) {
  std::string plain = tokenizer::replace_all(source, "\r\n", "\n");
  std::ranges::replace(plain, '\r', '\n');
  if (plain.ends_with('\n')) plain.pop_back();
  return Lexer(plain, name).lex_template();
}

std::vector<Token> lex_expression(string_view source, string_view name) { return Lexer(source, name).lex_expression(); }

}  // namespace braid::jinja
