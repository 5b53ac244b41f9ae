#include <cmath>

#include "core/check.h"
#include "data/jinja/builtins.h"
#include "data/jinja/format.h"

namespace braid::jinja {
namespace {

using std::string_view;

// Python's division rounds down, so a remainder has the divisor's sign.
Value compute_whole(string_view symbol, int64_t left, int64_t right) {
  int64_t result = 1;
  bool overflows = false;
  if (symbol == "+") {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (symbol == "*" || (symbol == "//" && right == -1)) {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (symbol == "**") {
    for (int64_t count = std::min(right, 64 + right % 2); count > 0; --count)
      overflows |= __builtin_mul_overflow(result, left, &result);
  } else {
    const int64_t remainder = right == -1 ? 0 : left % right;
    const bool rounded_up = remainder != 0 && (remainder < 0) != (right < 0);
    result = symbol == "%" ? remainder + (rounded_up ? right : 0) : left / right - (rounded_up ? 1 : 0);
  }
  require<DataError>(!overflows, "integers beyond 64 bits are not supported");
  return result;
}

Value compute(string_view symbol, const Value& left, const Value& right) {
  const double x = left.real();
  const double y = right.real();
  require<DataError>(y != 0 || (symbol != "/" && symbol != "//" && symbol != "%"), "division by zero");
  if (left.is_whole() && right.is_whole() && symbol != "/" && (symbol != "**" || y >= 0))
    return compute_whole(symbol, left.integer(), right.integer());
  if (symbol == "+") return x + y;
  if (symbol == "-") return x - y;
  if (symbol == "*") return x * y;
  if (symbol == "/") return x / y;
  if (symbol == "**") return std::pow(x, y);
  const double remainder = std::fmod(x, y) + (std::fmod(x, y) * y < 0 ? y : 0);
  return symbol == "%" ? remainder : std::round((x - remainder) / y);
}

Value concatenate(Value left, const Value& right) {
  if (left.is_list()) {
    List items = left.list();
    items.insert(items.end(), right.list().begin(), right.list().end());
    return {std::move(items), left.sequence()};
  }
  const bool escapes = left.text().is_markup || right.text().is_markup;
  Text text = escapes ? escape_html(left.text()) : std::move(left).take_text();
  escapes ? text.append(escape_html(right.text())) : text.append(right.text());
  return text;
}

Value repeat(const Value& sequence, int64_t times) {
  const auto count = static_cast<size_t>(length_of(sequence) > 0 ? std::max<int64_t>(times, 0) : 0);
  require<DataError>(count <= most_value_bytes / sequence.weight(), "{} is repeated too often", sequence.describe());
  if (sequence.is_text() && sequence.bytes().size() == 1 && sequence.text().spans().empty())
    return std::string(count, sequence.bytes().front());
  Text text;
  List items;
  for (size_t i = 0; i < count; ++i) {
    if (sequence.is_text()) {
      text.append(sequence.text());
    } else {
      items.insert(items.end(), sequence.list().begin(), sequence.list().end());
    }
  }
  return sequence.is_text() ? Value(std::move(text)) : Value(std::move(items), sequence.sequence());
}

}  // namespace

Value apply_operator(string_view symbol, Value left, const Value& right) {
  if (symbol == "==") return left == right;
  if (symbol == "!=") return left != right;
  if (symbol == "in") return contains(right, left);
  if (symbol.starts_with('<')) return symbol == "<" ? compare(left, right) < 0 : compare(left, right) <= 0;
  if (symbol.starts_with('>')) return symbol == ">" ? compare(left, right) > 0 : compare(left, right) >= 0;
  if (symbol == "~") {
    Text text = left.is_text() ? std::move(left).take_text() : text_of(left);
    text.is_markup = false;
    append_value(text, right);
    return text;
  }
  const auto is_sequence = [](const Value& value) { return value.is_text() || value.is_list(); };
  if (left.is_number() && right.is_number()) return compute(symbol, left, right);
  if (symbol == "+" && is_sequence(left) && left.kind() == right.kind()) return concatenate(std::move(left), right);
  if (symbol == "*" && is_sequence(left) && right.is_whole()) return repeat(left, right.integer());
  if (symbol == "*" && is_sequence(right) && left.is_whole()) return repeat(right, left.integer());
  if (symbol == "%" && left.is_text()) {
    const bool several = right.is_list() && right.sequence() == Value::Sequence::tuple;
    return format_percent(left.text(), several ? right.list() : List(1, right));
  }
  fail<DataError>("{} does not apply to {} and {}", symbol, left.describe(), right.describe());
}

}  // namespace braid::jinja
