#include "data/jinja/template.h"

#include <algorithm>
#include <array>
#include <ctime>

#include <braid/core/text.h>
#include "core/check.h"
#include "data/jinja/builtins.h"
#include "data/jinja/format.h"
#include "io/text_file.h"

namespace braid::jinja {
namespace {

using std::string_view;

/// The one thing that a template can change, and so its way to carry a value out of a loop.
class Namespace final : public Object {
 public:
  string_view name() const override { return "a namespace"; }

  Value attribute(string_view name) const override {
    const auto found = std::ranges::find_if(members, [&](const auto& member) { return member.first.is(name); });
    return found == members.end() ? Value() : found->second;
  }

  Dict members;
};

class Loop final : public Object {
 public:
  explicit Loop(Value items) : items_(std::move(items)) {}

  string_view name() const override { return "a loop"; }
  Value held() const override { return items_; }

  Value attribute(string_view name) const override {
    const int64_t length = length_of(items_);
    if (name == "first") return index == 0;
    if (name == "last") return index == length - 1;
    if (name == "index" || name == "index0") return index + (name == "index" ? 1 : 0);
    if (name == "revindex" || name == "revindex0") return length - index - (name == "revindex" ? 0 : 1);
    if (name == "length") return length;
    if (name == "previtem") return index > 0 ? item_of(items_, index - 1) : Value();
    if (name == "nextitem") return item_of(items_, index + 1);
    require<DataError>(name == "cycle", "loop.{} is not supported", name);
    return make_function([round = static_cast<size_t>(index)](const Arguments& values) {
      return values[round % std::max<size_t>(values.positional.size(), 1)];
    });
  }

  int64_t index = 0;

 private:
  Value items_;
};

Value make_range(Arguments arguments) {
  constexpr size_t most_items = 100'000;  // as in Jinja's sandbox
  arguments.bind("range", std::array<string_view, 3>{"start", "stop", "step"});
  const bool from_zero = arguments.positional.size() < 2;
  const int64_t stop = arguments[from_zero ? 0 : 1].integer();
  const int64_t step = arguments[2].is_defined() ? arguments[2].integer() : 1;
  List items;
  for (int64_t at = from_zero ? 0 : arguments[0].integer(); step >= 0 ? at < stop : at > stop;) {
    require<DataError>(items.size() < most_items, "a range has more than {} items", most_items);
    items.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return items;
}

Dict make_dict(Arguments arguments) {
  Dict members;
  for (const Value& given : arguments.positional) {
    for (const Value& pair : given.is_dict() ? pairs_of(given.dict()) : given.list())
      set_member(members, item_of(pair, int64_t{0}), item_of(pair, int64_t{1}));
  }
  for (auto& [name, value] : arguments.named) set_member(members, std::string(name), std::move(value));
  return members;
}

// The time is midnight, so that the whole day gives the same text.
std::string format_date(const std::string& format, std::chrono::year_month_day date) {
  const std::time_t midnight = std::chrono::sys_seconds(std::chrono::sys_days(date)).time_since_epoch().count();
  std::tm parts{};
  gmtime_r(&midnight, &parts);
  std::array<char, 1024> buffer{};
  return without_broken_utf8({buffer.data(), std::strftime(buffer.data(), buffer.size(), format.c_str(), &parts)});
}

class Renderer {
 public:
  explicit Renderer(const Context& context) : context_(context) {
    double input = 0;
    double longest = 0;
    for (const auto& [name, value] : context.variables) {
      input += static_cast<double>(value.weight());
      if (value.is_list()) longest = std::max(longest, static_cast<double>(value.list().size()));
    }
    budget_ = 0x1p28 + 256 * input * (1 + longest);
    room_ = 0x1p28 + 64 * input;
    most_output_ = (4 << 20) + 64 * static_cast<size_t>(input);
    scopes_.emplace_back();
  }

  Renderer(const Renderer&) = delete;

  // A namespace may hold itself.
  ~Renderer() {
    for (const auto& space : namespaces_) space->members.clear();
  }

  int line() const { return line_; }

  Text capture(const Node& block) {
    Text text;
    Text* outer = std::exchange(output_, &text);
    run(block);
    output_ = outer;
    return text;
  }

 private:
  enum class Flow : std::uint8_t { go_on, exit_loop, next_round };

  struct Scope {
    std::vector<std::pair<string_view, Value>> variables;
    size_t parent = 0;
    int64_t serial = 0;  // tells it from those that had its place before
  };

  // ---- The budget, in bytes that are read or written

  void spend(size_t bytes) {
    budget_ -= static_cast<double>(bytes);
    require<ConfigError>(budget_ >= 0, "the template takes too many steps");
  }

  void hold(const Value& value, const Value& replaced = {}) {
    room_ -= static_cast<double>(value.weight()) - static_cast<double>(replaced.weight());
    require<ConfigError>(room_ >= 0, "the template takes too much memory");
  }

  Value paid(Value value) {
    spend(value.weight());
    return value;
  }

  class Step {
   public:
    Step(Renderer& renderer, const Node& node) : depth_(renderer.depth_) {
      renderer.line_ = node.line;
      renderer.spend(64);
      require<DataError>(depth_ < 2 * most_tree_height, "macros call each other too deeply");
      ++depth_;
    }
    ~Step() { --depth_; }

   private:
    int& depth_;
  };

  // ---- Variables

  // An exception ends the rendering, so nothing needs to be undone for one.
  template <class Action>
  auto in_scope(size_t parent, const Action& action) {
    scopes_.push_back({.parent = parent, .serial = ++last_serial_});
    auto result = action();
    for (const auto& variable : scopes_.back().variables) hold({}, variable.second);
    scopes_.pop_back();
    return result;
  }

  size_t current_scope() const { return scopes_.size() - 1; }

  Value* find_in(Scope& scope, string_view name) {
    spend(4 * scope.variables.size());
    const auto found = std::ranges::find(scope.variables, name, [](const auto& variable) { return variable.first; });
    return found == scope.variables.end() ? nullptr : &found->second;
  }

  void define(string_view name, Value value) {
    Value* place = find_in(scopes_.back(), name);
    if (place == nullptr) place = &scopes_.back().variables.emplace_back(name, Value()).second;
    hold(value, *place);
    *place = std::move(value);
  }

  Value look_up(string_view name) {
    for (size_t at = current_scope();; at = scopes_[at].parent) {
      if (const Value* value = find_in(scopes_[at], name)) return *value;
      if (at == 0) break;
    }
    for (const auto& [key, value] : context_.variables) {
      if (key.is(name)) return value.borrowed();
    }
    return global(name);
  }

  Value global(string_view name) {
    if (name == "range") return make_function(make_range);
    if (name == "dict") return make_function([](Arguments given) -> Value { return make_dict(std::move(given)); });
    if (name == "namespace") {
      return make_function([this](Arguments given) -> Value {
        namespaces_.push_back(std::make_shared<Namespace>());
        namespaces_.back()->members = make_dict(std::move(given));
        hold(namespaces_.back()->members);
        return std::shared_ptr<Object>(namespaces_.back());
      });
    }
    if (name == "strftime_now")
      return make_function(
          [this](const Arguments& given) -> Value { return format_date(given[0].bytes(), context_.today); });
    if (name != "raise_exception") return Value::undefined(name);
    return make_function([](const Arguments& given) -> Value {
      fail<DataError>("the template refuses this chat: {}", whole_characters(text_of(given[0]).bytes().substr(0, 500)));
    });
  }

  void assign(const Node& target, Value value) {
    if (target.kind == Node::Kind::variable) return define(target.name, std::move(value));
    if (target.kind == Node::Kind::attribute) {
      const Value owner = evaluate(target[0]);
      auto* space = owner.kind() == Value::Kind::object ? dynamic_cast<Namespace*>(&owner.object()) : nullptr;
      if (space == nullptr)
        fail<DataError>("only a namespace's attributes can be set, not those of {}", owner.describe());
      spend(16 * space->members.size());
      hold(value, space->attribute(target.name));
      return set_member(space->members, target.name, std::move(value));
    }
    if (!value.is_list()) spend(16 * value.weight());
    List items = elements_of(value);
    require<DataError>(items.size() == target.children.size(), "cannot unpack {} values into {} names", items.size(),
                       target.children.size());
    for (size_t i = 0; i < items.size(); ++i) assign(target[i], std::move(items[i]));
  }

  // ---- Statements

  Flow run(const Node& node) {
    const Step step(*this, node);
    switch (node.kind) {
      case Node::Kind::block:
        for (const Node& statement : node.children) {
          if (const Flow flow = run(statement); flow != Flow::go_on) return flow;
        }
        break;
      case Node::Kind::scope:
        return in_scope(current_scope(), [&] { return run(node[0]); });
      case Node::Kind::output:
        write(paid(evaluate(node[0])));
        break;
      case Node::Kind::condition:
        for (size_t i = 0; i < node.children.size(); i += 2) {
          if (i + 1 == node.children.size()) return run(node[i]);
          if (evaluate(node[i]).is_true()) return run(node[i + 1]);
        }
        break;
      case Node::Kind::loop:
        return run_loop(node);
      case Node::Kind::assignment:
        assign(node[0], evaluate(node[1]));
        break;
      case Node::Kind::macro:
        define_macro(node);
        break;
      case Node::Kind::exit_loop:
        return Flow::exit_loop;
      case Node::Kind::next_round:
        return Flow::next_round;
      default:
        break;
    }
    return Flow::go_on;
  }

  void write(const Value& value) {
    append_value(*output_, value);
    if (output_->size() > most_output_)
      fail<DataError>("the template writes more than {}", format_bytes(static_cast<int64_t>(most_output_)));
  }

  // Each round has a scope of its own, so what it sets is gone in the next.
  Flow run_loop(const Node& node) {
    const auto with_item = [&](const Value& item, const auto& action) {
      return in_scope(current_scope(), [&] { return assign(node[0], item), action(); });
    };
    List kept = elements_of(evaluate(node[1]));
    spend(kept.size() * sizeof(Value));
    if (node[2].present())
      std::erase_if(kept,
                    [&](const Value& item) { return !with_item(item, [&] { return evaluate(node[2]).is_true(); }); });
    if (kept.empty()) return in_scope(current_scope(), [&] { return run(node[4]); });

    const Value items = std::move(kept);
    const auto loop = std::make_shared<Loop>(items);
    for (const Value& item : items.list()) {
      const auto round = [&] { return define("loop", std::shared_ptr<Object>(loop)), run(node[3]); };
      if (with_item(item, round) == Flow::exit_loop) break;
      ++loop->index;
    }
    return Flow::go_on;
  }

  // A macro sees the variables of the place where it is defined, as they are when it is called.
  void define_macro(const Node& node) {
    define(node.name,
           make_function([this, &node, home = current_scope(), serial = scopes_.back().serial](Arguments given) {
             require<DataError>(home < scopes_.size() && scopes_[home].serial == serial,
                                "calling {} after the end of its block is not supported", node.name);
             return in_scope(home, [&]() -> Value {
               define_parameters(node, std::move(given));
               return capture(node[0]);
             });
           }));
  }

  void define_parameters(const Node& macro, Arguments given) {
    const std::span parameters = std::span(macro.children).subspan(1);
    std::vector<string_view> names;
    std::vector<bool> is_given;
    spend(parameters.size() * given.named.size());
    for (const Node& parameter : parameters) {
      const auto is_this = [&](const auto& argument) { return argument.first == parameter.name; };
      is_given.push_back(names.size() < given.positional.size() || std::ranges::any_of(given.named, is_this));
      names.push_back(parameter.name);
    }
    given.bind(macro.name, names);
    for (size_t i = 0; i < names.size(); ++i) define(names[i], is_given[i] ? given[i] : evaluate(parameters[i][0]));
  }

  // ---- Expressions. An operation pays for its operands and its result, which covers one pass over each.

  Value evaluate(const Node& node) {
    const Step step(*this, node);
    switch (node.kind) {
      case Node::Kind::constant:
        return node.value.borrowed();
      case Node::Kind::variable:
        return look_up(node.name);
      case Node::Kind::list:
      case Node::Kind::tuple:
        return make_list(node);
      case Node::Kind::dict:
        return make_literal_dict(node);
      case Node::Kind::attribute:
        return get_attribute(searched(node[0]), node.name);
      case Node::Kind::item: {
        const Value object = searched(node[0]);
        return get_item(object, paid(evaluate(node[1])));
      }
      case Node::Kind::slice:
        return slice(node);
      case Node::Kind::call:
      case Node::Kind::filter:
      case Node::Kind::test:
        return apply(node);
      case Node::Kind::negation:
        return !evaluate(node[0]).is_true();
      case Node::Kind::conjunction:
      case Node::Kind::disjunction: {
        Value left = evaluate(node[0]);
        return left.is_true() == (node.kind == Node::Kind::disjunction) ? left : evaluate(node[1]);
      }
      case Node::Kind::binary: {
        Value left = paid(evaluate(node[0]));
        const Value right = paid(evaluate(node[1]));
        line_ = node.line;
        return paid(apply_operator(node.name, std::move(left), right));
      }
      case Node::Kind::choice:
        return evaluate(node[evaluate(node[0]).is_true() ? 1 : 2]);
      case Node::Kind::capture:
        return in_scope(current_scope(), [&]() -> Value { return capture(node[0]); });
      default:
        return {};
    }
  }

  // Something to look into. Finding a key or a character takes a search.
  Value searched(const Node& node) {
    Value object = evaluate(node);
    if (object.is_dict()) spend(16 * object.dict().size());
    return object.is_text() ? paid(std::move(object)) : object;
  }

  Value make_list(const Node& node) {
    List items;
    for (const Node& item : node.children) items.push_back(evaluate(item));
    return {std::move(items), node.kind == Node::Kind::tuple ? Value::Sequence::tuple : Value::Sequence::list};
  }

  Value make_literal_dict(const Node& node) {
    Dict members;
    for (size_t i = 0; i < node.children.size(); i += 2) {
      spend(16 * members.size());
      Value key = paid(evaluate(node[i]));
      set_member(members, std::move(key), evaluate(node[i + 1]));
    }
    return members;
  }

  Value slice(const Node& node) {
    const std::array operands{paid(evaluate(node[0])), evaluate(node[1]), evaluate(node[2]), evaluate(node[3])};
    return slice_of(operands[0], operands[1], operands[2], operands[3]);
  }

  Value apply(const Node& node) {
    const Value subject = evaluate(node[0]);
    Arguments arguments;
    List spread;  // holds the names of its arguments
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.kind == Node::Kind::keyword) {
        arguments.named.emplace_back(argument.name, paid(evaluate(argument[0])));
      } else if (argument.kind != Node::Kind::spread) {
        arguments.positional.push_back(paid(evaluate(argument)));
      } else if (const Value& all = spread.emplace_back(evaluate(argument[0])); argument.name == "*") {
        for (Value& item : elements_of(all)) arguments.positional.push_back(paid(std::move(item)));
      } else {
        for (const auto& [name, value] : all.dict()) arguments.named.emplace_back(name.bytes(), paid(value));
      }
    }
    line_ = node.line;
    if (node.kind == Node::Kind::test) return apply_test(node.name, subject, arguments);
    if (node.kind == Node::Kind::filter) return paid(apply_filter(node.name, paid(subject), std::move(arguments)));
    require<DataError>(subject.is_defined() || node[0].name.empty(), "the {} {}() is not supported",
                       node[0].kind == Node::Kind::attribute ? "method" : "function", node[0].name);
    spend(subject.object().held().weight());
    return paid(subject.object().call(std::move(arguments)));
  }

  const Context& context_;
  double budget_;
  double room_;  // for what variables and namespaces hold
  size_t most_output_;
  int depth_ = 0;
  int line_ = 1;
  Text* output_ = nullptr;
  std::vector<Scope> scopes_;
  int64_t last_serial_ = 0;
  std::vector<std::shared_ptr<Namespace>> namespaces_;
};

void collect_words(const Node& node, std::set<std::string, std::less<>>& words) {
  if (node.kind == Node::Kind::variable || node.kind == Node::Kind::attribute) words.insert(node.name);
  if (node.value.is_text()) words.insert(node.value.bytes());
  for (const Node& child : node.children) collect_words(child, words);
}

}  // namespace

Template::Template(string_view source, std::string name) : name_(std::move(name)) {
  require<DataError>(std::ssize(source) <= most_template_bytes, "{}:1: the template is longer than {}", name_,
                     format_bytes(most_template_bytes));
  root_ = parse_template(source, name_);
  collect_words(root_, words_);
}

Text Template::render(const Context& context) const {
  Renderer renderer(context);
  try {
    return renderer.capture(root_);
  } catch (const DataError& error) {
    fail<DataError>("{}:{}: {}", name_, renderer.line(), error.what());
  } catch (const ConfigError& error) {
    fail<ConfigError>("{}:{}: {}", name_, renderer.line(), error.what());
  }
}

}  // namespace braid::jinja
