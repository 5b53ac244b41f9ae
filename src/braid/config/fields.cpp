#include "braid/config/fields.h"

#include <cstdlib>

#include "braid/config/config.h"
#include "braid/config/spelling.h"
#include "braid/core/check.h"

namespace braid::settings {
namespace {

namespace fs = std::filesystem;
using Kind = Value::Kind;

[[noreturn]] void refuse(const Value& value, std::string_view expected) {
  if (value.kind == Kind::null) fail<ConfigError>("has no value; give it {}, or leave the key out", expected);
  if (value.kind == Kind::map) fail<ConfigError>("must be {}, not a section of keys", expected);
  if (value.kind == Kind::list) fail<ConfigError>("must be {}, not a list of {}", expected, value.items.size());
  fail<ConfigError>("must be {}, not \"{}\"", expected, excerpt(value.text));
}

fs::path read_path(const Value& value, const fs::path& folder) {
  if (value.text.empty() || value.text.find_first_of(std::string_view("\n\0", 2)) != std::string::npos) {
    refuse(value, "a path");
  }
  return resolve_path(value.text, folder);
}

std::vector<std::string> read_sources(const Value& value, const fs::path& folder) {
  std::vector<std::string> sources;
  const auto add = [&](const Value& item) {
    sources.push_back(item.text == synthetic_source ? item.text : read_path(item, folder).string());
  };
  if (value.kind == Kind::list) {
    for (const Value::Item& item : value.items) add(*item.value);
  } else if (value.kind != Kind::null) {
    add(value);
  }
  require<ConfigError>(sources.size() == 1 || std::ranges::count(sources, synthetic_source) == 0,
                       "lists synthetic beside other data; give it alone, or write ./synthetic for a file");
  return sources;
}

Value write_sources(const std::vector<std::string>& sources) {
  Value list{.kind = Kind::list};
  for (const std::string& source : sources) {
    list.add(Value::scalar(source == synthetic_source || source.empty() ? source : fs::absolute(source).string()));
  }
  return sources.empty() ? Value{} : sources.size() == 1 ? *list.items.front().value : list;
}

}  // namespace

uint64_t read_whole(const Value& value, uint64_t least, uint64_t most) {
  const auto number = parse_whole(value.text);
  if (!number || *number < least || *number > most) {
    refuse(value, fmt::format("a whole number from {} to {}", least, most));
  }
  return *number;
}

double read_real(const Value& value, Interval interval) {
  const auto number = parse_real(value.text);
  if (number && !interval.with_zero && *number > 0 && *number < std::numeric_limits<float>::min()) {
    refuse(value, "a number that fp32 can tell from 0");
  }
  if (number && (interval.with_zero ? *number >= 0 : *number > 0) && *number < interval.below) return *number;
  std::string expected = interval.with_zero ? "a number of at least 0" : "a number above 0";
  if (interval.below < Interval{}.below || (number && *number >= interval.below)) {
    expected += fmt::format(" and below {:g}", interval.below);
  }
  refuse(value, number ? expected : expected + ", written like 0.5 or 1e-4");
}

bool read_flag(const Value& value) {
  const std::string word = lower_case(value.text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  refuse(value, "true or false");
}

size_t read_choice(const Value& value, const std::vector<std::string_view>& names) {
  const auto found = std::ranges::find(names, lower_case(value.text));
  if (found == names.end()) refuse(value, join(names, "or"));
  return found - names.begin();
}

Field count(int64_t& member, uint64_t most) {
  return {whole(member, 1, most).read,
          [&member] { return member == 0 ? Value{} : Value::scalar(std::to_string(member)); }};
}

Field whole_list(std::vector<int64_t>& member, uint64_t most) {
  return {[&member, most](const Value& value, const fs::path& /*folder*/) {
            if (value.kind != Kind::null && (value.kind != Kind::list || value.items.empty())) {
              refuse(value, "a list of whole numbers, such as [3, 5]");
            }
            member.clear();
            for (const Value::Item& item : value.items)
              member.push_back(static_cast<int64_t>(read_whole(*item.value, 0, most)));
          },
          [&member] {
            Value list{.kind = member.empty() ? Kind::null : Kind::list};
            for (const int64_t number : member) list.add(Value::scalar(std::to_string(number)));
            return list;
          }};
}

Field real_pair(std::array<double, 2>& member, Interval interval) {
  return {[&member, interval](const Value& value, const fs::path& /*folder*/) {
            if (value.kind != Kind::list || value.items.size() != 2) refuse(value, "two numbers, such as [0.9, 0.95]");
            member = {read_real(*value.items[0].value, interval), read_real(*value.items[1].value, interval)};
          },
          [&member] {
            Value list{.kind = Kind::list};
            for (const double number : member) list.add(Value::scalar(format_real(number)));
            return list;
          }};
}

Field path(fs::path& member) {
  return {[&member](const Value& value, const fs::path& folder) {
            member = value.kind == Kind::null ? fs::path() : read_path(value, folder);
          },
          [&member] { return member.empty() ? Value{} : Value::scalar(fs::absolute(member).string()); }};
}

Field sources(std::vector<std::string>& member) {
  return {[&member](const Value& value, const fs::path& folder) { member = read_sources(value, folder); },
          [&member] { return write_sources(member); }};
}

Field sources_or_fraction(std::vector<std::string>& member, std::optional<double>& fraction) {
  return {[&](const Value& value, const fs::path& folder) {
            member.clear();
            fraction.reset();
            // Takes in 10% and 0,1, which are better refused as numbers than looked for as files.
            const bool numeric =
                !value.text.empty() && value.text.find_first_not_of("0123456789,% ") == std::string::npos;
            if (numeric || parse_real(value.text)) {
              fraction = read_real(value, {.with_zero = false, .below = 1});
            } else {
              member = read_sources(value, folder);
            }
          },
          [&] { return fraction ? Value::scalar(format_real(*fraction)) : write_sources(member); }};
}

fs::path resolve_path(const std::string& text, const fs::path& folder) {
  fs::path given = text;
  if (text == "~" || text.starts_with("~/")) {
    const char* home = std::getenv("HOME");
    require<ConfigError>(home != nullptr && *home != '\0', "starts with ~, but HOME is not set; give the full path");
    given = home + text.substr(1);
  }
  fs::path resolved;
  for (const fs::path& part : fs::absolute(folder / given)) {
    if (part == "..") {  // leads to the parent of a link's target, as it does for the system
      std::error_code unresolved;
      const fs::path target = fs::canonical(resolved, unresolved);
      resolved = (unresolved ? resolved : target).parent_path();
    } else if (!part.empty() && part != ".") {
      resolved /= part;
    }
  }
  return resolved;
}

}  // namespace braid::settings
