#pragma once

#include <string>
#include <vector>

#include <braid/braid.h>
#include "config/ready_files.h"

namespace braid::cli {

/// A command's configuration as it was typed: perhaps a file or the name of a ready one, and then overrides.
struct Settings {
  explicit Settings(std::vector<std::string> words);

  Config load() const;

  std::string file;
  std::vector<std::string> overrides;
};

/// `braid list`. These print a line for each, which starts with its name.
int list_ready(ReadyKind kind);
int list_keys();

/// The file that `argument` stands for. A ConfigError that suggests other names starts with `what`.
std::string find_ready(ReadyKind kind, std::string_view what, const std::string& argument);

}  // namespace braid::cli
