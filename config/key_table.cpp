#include <fmt/ranges.h>

#include "config/keys.h"
#include "core/check.h"

namespace braid::settings {

void check_keys(const std::vector<Key>& keys, const std::function<std::string(std::string_view)>& locate,
                std::vector<std::string> missing) {
  for (const Key& key : keys) {
    const Value value = key.field.write();
    if (value.kind == Value::Kind::null) {
      if (!key.required_as.empty())
        missing.push_back(fmt::format("{} is missing; set it to {}", locate(key.name), key.required_as));
      continue;
    }
    try {
      key.field.read(value, {});
    } catch (const ConfigError& error) {
      fail<ConfigError>("{} {}", locate(key.name), error.what());
    }
  }
  require<ConfigError>(missing.empty(), "{}", fmt::join(missing, ". "));
}

std::string emit_keys(const std::vector<Key>& keys) {
  std::vector<std::pair<std::string, Value>> entries;
  for (const Key& key : keys) {
    Value value = key.field.write();
    if (value.kind == Value::Kind::null) continue;
    const size_t dot = key.name.find('.');
    const std::string top(key.name.substr(0, dot));
    if (dot == key.name.npos) {
      entries.emplace_back(top, std::move(value));
      continue;
    }
    if (entries.empty() || entries.back().first != top) entries.emplace_back(top, Value{.kind = Value::Kind::map});
    entries.back().second.add(std::move(value), std::string(key.name.substr(dot + 1)));
  }
  Value document{.kind = Value::Kind::map};
  for (auto& [name, value] : entries) document.add(std::move(value), name);
  return emit_yaml(document);
}

}  // namespace braid::settings
