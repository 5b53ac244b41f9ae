#pragma once

#include <cstdlib>
#include <map>
#include <optional>
#include <string>

#include "comm/store/secret.h"
#include "tests/support/files.h"

namespace braid::test {

/// While it lives, this process and those that it starts have an empty home and no secret in their variables.
class TemporaryHome : public TemporaryFolder {
 public:
  TemporaryHome() {
    for (const char* name : {"HOME", secret_variable}) {
      const char* value = std::getenv(name);
      saved_[name] = value != nullptr ? std::optional<std::string>(value) : std::nullopt;
    }
    setenv("HOME", path().c_str(), 1);
    unsetenv(secret_variable);
  }
  ~TemporaryHome() {
    for (const auto& [name, value] : saved_) value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

}  // namespace braid::test
