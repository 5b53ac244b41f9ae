#include "data/jinja/literal.h"

#include <nlohmann/json.hpp>

#include <braid/core/text.h>
#include "core/check.h"
#include "data/jinja/parser.h"
#include "io/json.h"

namespace braid::jinja {
namespace {

using std::string_view;

class JsonBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit JsonBuilder(const std::function<bool(string_view)>& wanted) : wanted_(wanted) {}

  Value result;

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool string(string_t& value) override { return skipping_ || add(std::move(value)); }
  bool binary(binary_t&) override { return false; }  // JSON has none
  bool start_object(size_t) override { return open(/*is_dict=*/true); }
  bool start_array(size_t) override { return open(/*is_dict=*/false); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool number_unsigned(number_unsigned_t value) override {
    return value > INT64_MAX ? number_float(0, "") : add(static_cast<int64_t>(value));
  }

  bool number_float(number_float_t value, const string_t& text) override {
    require<DataError>(skipping_ || text.find_first_of(".eE") != text.npos,
                       "JSON with an integer beyond 64 bits; put it in quotes");
    return add(value);
  }

  bool key(string_t& name) override {
    constexpr size_t most_other_keys = 64;
    if (depth_ == 1) skipping_ = wanted_ && !wanted_(name);
    if (!skipping_) {
      open_.back().key = std::move(name);
    } else if (depth_ == 1 && open_.back().members.size() < most_other_keys) {
      set_member(open_.back().members, std::move(name), nullptr);
    }
    return true;
  }

  bool parse_error(size_t byte, const std::string&, const nlohmann::json::exception& error) override {
    string_view cause = error.what();  // "[kind] parse error at line 1, column 5: ... - CAUSE; last read: ..."
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == cause.npos ? cause.find(']') + 2 : dash + 3);
    fail<DataError>("broken JSON at byte {}: {}; mend or remove it, so that each record is one whole object", byte,
                    cause.substr(0, std::min<size_t>(cause.find("; last read"), 200)));
  }

 private:
  struct Open {
    bool is_dict;
    List items;
    Dict members;
    Value key;
    size_t weight_before;
  };

  bool add(Value value) {
    if (skipping_) return true;
    if (open_.empty()) {
      result = std::move(value);
      return true;
    }
    Open& owner = open_.back();
    weight_ += value.weight() + (owner.is_dict ? owner.key.weight() : 0);
    if (weight_ > most_value_bytes / 2)
      fail<DataError>("JSON whose values take more than {}; split it", format_bytes(most_value_bytes / 2));
    if (owner.is_dict) {
      set_member(owner.members, std::move(owner.key), std::move(value));
    } else {
      owner.items.push_back(std::move(value));
    }
    return true;
  }

  bool open(bool is_dict) {
    require<DataError>(++depth_ <= most_json_depth, "JSON that is nested more than {} deep; flatten it",
                       most_json_depth);
    if (!skipping_) open_.push_back({.is_dict = is_dict, .weight_before = weight_});
    return true;
  }

  bool close() {
    if (--depth_ == 0) skipping_ = false;
    if (skipping_) return true;
    Open closed = std::move(open_.back());
    open_.pop_back();
    weight_ = closed.weight_before;
    return add(closed.is_dict ? Value(std::move(closed.members)) : Value(std::move(closed.items)));
  }

  const std::function<bool(string_view)>& wanted_;
  std::vector<Open> open_;
  int depth_ = 0;
  bool skipping_ = false;
  size_t weight_ = 0;
};

// NumPy prints no commas between an array's items, and an array within one as array([...], dtype=object).
class PythonReader {
 public:
  explicit PythonReader(string_view text) : tokens_(lex_expression(text, "cell")) {}

  Value read_all() {
    Value value = read(0);
    require_that(tokens_[at_].kind == Token::Kind::end);
    return value;
  }

 private:
  static void require_that(bool valid) { require<DataError>(valid, "not what Python prints"); }

  bool take(string_view word) {
    if (tokens_[at_].kind == Token::Kind::string || tokens_[at_].text != word) return false;
    ++at_;
    return true;
  }

  Value read(int depth) {
    require_that(depth < most_json_depth);
    if (take("[")) {
      List items;
      for (; !take("]"); take(",")) items.push_back(read(depth + 1));
      return items;
    }
    if (take("{")) {
      Dict members;
      for (; !take("}"); take(",")) {
        Value key = read(depth + 1);
        require_that(key.is_text() && take(":"));
        set_member(members, std::move(key), read(depth + 1));
      }
      return members;
    }
    if (take("array") && take("(")) {
      Value items = read(depth + 1);
      if (take(",") && take("dtype") && take("=") && tokens_[at_].kind == Token::Kind::name) ++at_;
      require_that(take(")"));
      return items;
    }
    return read_scalar();
  }

  Value read_scalar() {
    if (take("None")) return nullptr;
    if (take("True")) return true;
    if (take("False")) return false;
    if (tokens_[at_].kind == Token::Kind::string) return tokens_[at_++].text;
    const bool negative = take("-");
    Token number = tokens_[at_];
    require_that(number.kind == Token::Kind::integer || number.kind == Token::Kind::real);
    ++at_;
    if (negative) number.text.insert(number.text.begin(), '-');
    const std::optional<Value> value = number_of(number);
    require_that(value.has_value());
    return *value;
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
};

}  // namespace

Value parse_json(string_view text, const std::function<bool(string_view)>& wanted) {
  JsonBuilder builder(wanted);
  nlohmann::json::sax_parse(text, &builder);
  return std::move(builder.result);
}

Value parse_cell(string_view text) {
  constexpr size_t most_python_bytes = 4 << 20;  // since all its tokens are held
  try {
    return parse_json(text);
  } catch (const DataError& not_json) {
    try {
      if (text.size() <= most_python_bytes) return PythonReader(text).read_all();
    } catch (const DataError&) {
      throw not_json;
    }
    throw;
  }
}

}  // namespace braid::jinja
