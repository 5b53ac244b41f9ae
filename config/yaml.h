#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace braid::settings {

inline constexpr std::int64_t most_source_bytes = 1 << 20;

/// A configuration file's text as a TextReader gives it. Throws ConfigError for a file that is missing, not text, too
/// large or indented with anything but spaces.
std::string read_source_text(const std::filesystem::path& file);

/// A YAML node, with aliases and merge keys resolved. Scalars stay text until a key says what type they have.
struct Value {
  enum class Kind : std::uint8_t { null, scalar, list, map };

  struct Item {
    std::string key;                     ///< Empty in a list.
    int line = 0;                        ///< Of the key, from 1.
    std::shared_ptr<const Value> value;  ///< Shared, so that aliases of aliases cost no memory.
  };

  Kind kind = Kind::null;
  std::string text;
  std::vector<Item> items;

  static Value scalar(std::string text) { return {Kind::scalar, std::move(text), {}}; }
  void add(Value value, std::string key = {}) {
    items.push_back({std::move(key), 0, std::make_shared<const Value>(std::move(value))});
  }
};

/// Where some YAML came from, for messages.
struct Origin {
  std::string name;
  bool has_lines = true;

  std::string at(int line) const { return has_lines ? name + ":" + std::to_string(line) : name; }
};

/// Parses one document of UTF-8. Throws ConfigError for bad syntax, a repeated key or a second document.
Value parse_yaml(std::string_view text, const Origin& origin);

/// Maps are written as blocks and lists on one line.
std::string emit_yaml(const Value& value);

}  // namespace braid::settings
