#include "data/jinja/parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/check.h"

namespace braid::jinja {
namespace {

using std::string_view;
using Words = std::initializer_list<string_view>;

// Recursive descent, with Jinja's order of operators.
class Parser {
 public:
  Parser(string_view source, string_view name) : tokens_(lex_template(source, name)), name_(name) {}

  Node block(Words ends = {}) {
    const Nesting nesting(*this);
    Node result = node(Node::Kind::block);
    while (true) {
      if (peek().kind == Token::Kind::data) {
        add(result, node(Node::Kind::output, constant(next().text)));
      } else if (take(Token::Kind::open_output)) {
        add(result, node(Node::Kind::output, expressions()));
        close();
      } else if (take(Token::Kind::open_statement)) {
        if (at(ends)) return result;
        add(result, statement());
        close();
      } else {
        if (ends.size() > 0) refuse(fmt::format("the template ends before {}", *std::rbegin(ends)));
        return result;
      }
    }
  }

 private:
  class Nesting {
   public:
    explicit Nesting(Parser& parser) : parser_(parser) { parser.require_shallow(2 * ++parser.depth_); }
    ~Nesting() { --parser_.depth_; }

   private:
    Parser& parser_;
  };

  // ---- Tokens and nodes

  [[noreturn]] void refuse(string_view reason) const { fail<DataError>("{}:{}: {}", name_, peek().line, reason); }

  [[noreturn]] void expected(string_view what) const {
    refuse(
        fmt::format("expected {}, but found {}", what, peek().kind == Token::Kind::string ? "a string" : peek().text));
  }

  void require_shallow(int depth) const {
    if (depth > most_tree_height) refuse("the template is nested too deeply");
  }

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  const Token& next() { return tokens_[std::min(at_++, tokens_.size() - 1)]; }

  bool at(Words words, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
           std::ranges::count(words, token.text) > 0;
  }

  bool take(string_view word) { return at({word}) && (next(), true); }
  bool take(Token::Kind kind) { return peek().kind == kind && (next(), true); }

  void expect(string_view word) {
    if (!take(word)) expected(word);
  }

  void close() {
    if (!take(Token::Kind::close)) expected("the end of the tag");
  }

  std::string name() {
    if (peek().kind != Token::Kind::name) expected("a name");
    return next().text;
  }

  void add(Node& parent, Node child) const {
    parent.height = std::max(parent.height, child.height + 1);
    require_shallow(parent.height);
    parent.children.push_back(std::move(child));
  }

  template <class... Children>
  Node node(Node::Kind kind, Children... children) const {
    Node result{.kind = kind, .line = tokens_[std::min(at_, tokens_.size()) - (at_ > 0 ? 1 : 0)].line};
    (add(result, std::move(children)), ...);
    return result;
  }

  static Node named(std::string name, Node node) {
    node.name = std::move(name);
    return node;
  }

  Node constant(Value value) const {
    Node result = node(Node::Kind::constant);
    result.value = std::move(value);
    return result;
  }

  // Items with commas between them, and perhaps after them, up to `closing`.
  template <class ParseItem>
  void items(string_view closing, const ParseItem& parse_item) {
    for (bool first = true; !take(closing); first = false) {
      if (!first) expect(",");
      if (!at({closing})) parse_item();
    }
  }

  // ---- Statements

  Node statement() {
    if (take("if")) return condition();
    if (take("for")) return loop();
    if (take("set")) return assignment();
    if (take("macro")) return macro();
    if (take("with")) return with();
    if (take("filter")) return node(Node::Kind::output, filtered_block("endfilter", /*first_bar=*/false));
    // Transformers' mark for the assistant's text. Templates disagree on what it covers, so it decides nothing.
    if (take("generation")) return node(Node::Kind::scope, body("endgeneration"));
    if (at({"break", "continue"})) {
      if (!in_loop_) refuse(fmt::format("{} is outside of a loop", peek().text));
      return node(next().text == "break" ? Node::Kind::exit_loop : Node::Kind::next_round);
    }
    const std::string& word = peek().text;
    refuse(word.starts_with("end") || at({"else", "elif"}) ? fmt::format("{} is out of place", word)
                                                           : fmt::format("the tag {} is not supported", word));
  }

  Node block_until(Words ends) {
    take(":");
    close();
    return block(ends);
  }

  Node body(string_view end) {
    Node result = block_until({end});
    next();
    return result;
  }

  Node condition() {
    Node result = node(Node::Kind::condition);
    do {
      add(result, expressions(/*with_choice=*/false));
      add(result, block_until({"elif", "else", "endif"}));
    } while (take("elif"));
    if (next().text == "else") add(result, body("endif"));
    return result;
  }

  Node loop() {
    Node result = node(Node::Kind::loop);
    add(result, targets());
    expect("in");
    add(result, expressions(/*with_choice=*/false));
    add(result, take("if") ? expression() : Node{});
    if (at({"recursive"})) refuse("recursive loops are not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    add(result, block_until({"else", "endfor"}));
    in_loop_ = was_in_loop;
    add(result, next().text == "else" ? body("endfor") : Node{});
    return result;
  }

  Node targets() {
    const Nesting nesting(*this);
    const auto target = [&] {
      if (!take("(")) return named(name(), node(Node::Kind::variable));
      Node inner = targets();
      expect(")");
      return inner;
    };
    Node first = target();
    if (!at({","})) return first;
    Node tuple = node(Node::Kind::tuple, std::move(first));
    while (take(",") && !at({"in", "=", ")"})) add(tuple, target());
    return tuple;
  }

  Node assignment() {
    Node target = targets();
    if (target.kind == Node::Kind::variable && take(".")) {
      std::string attribute = name();
      target = named(std::move(attribute), node(Node::Kind::attribute, std::move(target)));
    }
    Node result = node(Node::Kind::assignment, std::move(target));
    add(result, take("=") ? expressions() : filtered_block("endset", /*first_bar=*/true));
    return result;
  }

  // The filters stand before the block that is their subject.
  Node filtered_block(string_view end, bool first_bar) {
    std::vector<Node> filters;
    if (!first_bar) filters.push_back(filter({}));
    while (take("|")) filters.push_back(filter({}));
    Node result = node(Node::Kind::capture, body_outside_loops(end));
    for (Node& outer : filters) {
      outer.height = std::max(outer.height, result.height + 1);
      require_shallow(outer.height);
      outer.children.front() = std::move(result);
      result = std::move(outer);
    }
    return result;
  }

  Node body_outside_loops(string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Node result = body(end);
    in_loop_ = was_in_loop;
    return result;
  }

  Node macro() {
    std::string macro_name = name();
    std::vector<Node> parameters;
    expect("(");
    items(")", [&] {
      std::string parameter = name();
      parameters.push_back(named(std::move(parameter), node(Node::Kind::keyword, take("=") ? expression() : Node{})));
    });
    Node result = named(std::move(macro_name), node(Node::Kind::macro, body_outside_loops("endmacro")));
    for (Node& parameter : parameters) add(result, std::move(parameter));
    return result;
  }

  // All values are computed before any is assigned.
  Node with() {
    Node names = node(Node::Kind::tuple);
    Node values = node(Node::Kind::tuple);
    while (peek().kind != Token::Kind::close) {
      if (!names.children.empty()) expect(",");
      add(names, targets());
      expect("=");
      add(values, expression());
    }
    Node assigned = node(Node::Kind::assignment, std::move(names), std::move(values));
    return node(Node::Kind::scope, node(Node::Kind::block, std::move(assigned), body("endwith")));
  }

  // ---- Expressions, from the loosest to the tightest

  // One expression, or a tuple without brackets.
  Node expressions(bool with_choice = true) {
    const auto one = [&] { return with_choice ? expression() : disjunction(); };
    Node first = one();
    if (!at({","})) return first;
    Node tuple = node(Node::Kind::tuple, std::move(first));
    while (take(",") && peek().kind != Token::Kind::close && !at({")"})) add(tuple, one());
    return tuple;
  }

  Node expression() {
    const Nesting nesting(*this);
    Node result = disjunction();
    while (take("if")) {
      Node test = disjunction();
      result = node(Node::Kind::choice, std::move(test), std::move(result), take("else") ? expression() : Node{});
    }
    return result;
  }

  Node disjunction() {
    Node result = conjunction();
    while (take("or")) result = node(Node::Kind::disjunction, std::move(result), conjunction());
    return result;
  }

  Node conjunction() {
    Node result = negation();
    while (take("and")) result = node(Node::Kind::conjunction, std::move(result), negation());
    return result;
  }

  Node negation() {
    if (!take("not")) return comparison();
    const Nesting nesting(*this);
    return node(Node::Kind::negation, negation());
  }

  // `a < b < c` is `a < b and b < c`.
  Node comparison() {
    Node left = arithmetic(0);
    Node result;
    for (int count = 0; at({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at({"not"}) && at({"in"}, 1)); ++count) {
      // Each operand in the middle is copied, which nesting could make exponential.
      if (count > 0 && left.height > 4) refuse("a chain of comparisons around so long an operand is not supported");
      const bool negated = take("not");
      std::string symbol = next().text;
      Node right = arithmetic(0);
      Node link = node(Node::Kind::binary, std::move(left), right);
      left = std::move(right);
      link = named(std::move(symbol), std::move(link));
      if (negated) link = node(Node::Kind::negation, std::move(link));
      result = result.present() ? node(Node::Kind::conjunction, std::move(result), std::move(link)) : std::move(link);
    }
    return result.present() ? std::move(result) : std::move(left);
  }

  Node arithmetic(size_t level) {
    static const std::array<Words, 4> levels{{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
    if (level == levels.size()) return filters(signed_value());
    Node result = arithmetic(level + 1);
    while (at(levels[level])) {
      Node parent = named(next().text, node(Node::Kind::binary, std::move(result)));
      add(parent, arithmetic(level + 1));
      result = std::move(parent);
    }
    return result;
  }

  Node signed_value() {
    if (!at({"-", "+"})) return postfixes(primary());
    const Nesting nesting(*this);
    Node factor = constant(int64_t{next().text == "-" ? -1 : 1});
    return named("*", node(Node::Kind::binary, std::move(factor), signed_value()));
  }

  Node filters(Node subject) {
    while (at({"|", "is"})) subject = next().text == "|" ? filter(std::move(subject)) : test(std::move(subject));
    return subject;
  }

  Node filter(Node subject) {
    std::string filter_name = name();
    Node result = named(std::move(filter_name), node(Node::Kind::filter, std::move(subject)));
    if (take("(")) arguments(result);
    return result;
  }

  // One argument needs no brackets, as in `x is equalto 3`.
  Node test(Node subject) {
    const bool negated = take("not");
    std::string test_name = name();
    Node result = named(std::move(test_name), node(Node::Kind::test, std::move(subject)));
    const bool starts_value = at({"[", "{"}) || (peek().kind >= Token::Kind::name && peek().kind <= Token::Kind::real);
    if (take("(")) {
      arguments(result);
    } else if (starts_value && !at({"else", "or", "and"})) {
      add(result, postfixes(primary()));
    }
    return negated ? node(Node::Kind::negation, std::move(result)) : std::move(result);
  }

  void arguments(Node& call) {
    items(")", [&] {
      if (at({"*", "**"})) {
        std::string stars = next().text;
        return add(call, named(std::move(stars), node(Node::Kind::spread, expression())));
      }
      if (peek().kind != Token::Kind::name || !at({"="}, 1)) return add(call, expression());
      std::string keyword = name();
      next();
      add(call, named(std::move(keyword), node(Node::Kind::keyword, expression())));
    });
  }

  Node postfixes(Node result) {
    while (true) {
      if (take(".")) {
        const bool indexes = peek().kind == Token::Kind::integer;
        std::string attribute = indexes ? "" : name();
        result = indexes ? node(Node::Kind::item, std::move(result), primary())
                         : named(std::move(attribute), node(Node::Kind::attribute, std::move(result)));
      } else if (take("[")) {
        result = subscript(std::move(result));
      } else if (take("(")) {
        result = node(Node::Kind::call, std::move(result));
        arguments(result);
      } else {
        return result;
      }
    }
  }

  Node subscript(Node object) {
    const auto bound = [&] { return at({":", "]"}) ? Node{} : expression(); };
    Node result = node(Node::Kind::item, std::move(object), at({":"}) ? Node{} : expression());
    if (take(":")) {
      result.kind = Node::Kind::slice;
      add(result, bound());
      add(result, take(":") ? bound() : Node{});
    }
    expect("]");
    return result;
  }

  Node primary() {
    if (peek().kind == Token::Kind::string) {
      std::string text;
      while (peek().kind == Token::Kind::string) text += next().text;
      return constant(std::move(text));
    }
    if (peek().kind == Token::Kind::integer || peek().kind == Token::Kind::real) {
      const std::optional<Value> number = number_of(peek());
      if (!number) refuse("numbers beyond 64 bits are not supported");
      next();
      return constant(*number);
    }
    if (take("true") || take("True")) return constant(true);
    if (take("false") || take("False")) return constant(false);
    if (take("none") || take("None")) return constant(nullptr);
    if (at({"varargs", "kwargs", "caller"})) refuse(fmt::format("a macro's {} is not supported", peek().text));
    if (peek().kind != Token::Kind::name) return bracketed();
    std::string variable = name();
    return named(std::move(variable), node(Node::Kind::variable));
  }

  Node bracketed() {
    Node result;
    if (take("(")) {
      result = at({")"}) ? node(Node::Kind::tuple) : expressions();
      expect(")");
    } else if (take("[")) {
      result = node(Node::Kind::list);
      items("]", [&] { add(result, expression()); });
    } else if (take("{")) {
      result = node(Node::Kind::dict);
      items("}", [&] {
        add(result, expression());
        expect(":");
        add(result, expression());
      });
    } else {
      expected("a value");
    }
    return result;
  }

  std::vector<Token> tokens_;
  string_view name_;
  size_t at_ = 0;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node parse_template(string_view source, string_view name) { return Parser(source, name).block(); }

std::optional<Value> number_of(const Token& token) {
  const auto parse = [&](auto number) -> std::optional<Value> {
    const bool fits =
        std::from_chars(token.text.data(), token.text.data() + token.text.size(), number).ec == std::errc();
    return fits ? std::optional<Value>(number) : std::nullopt;
  };
  return token.kind == Token::Kind::integer ? parse(int64_t{}) : parse(double{});
}

}  // namespace braid::jinja
