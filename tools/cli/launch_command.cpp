#include "tools/cli/launch_command.h"

#include <cstdlib>

#include <unistd.h>

namespace braid::cli {
namespace {

namespace fs = std::filesystem;

bool is_executable(const fs::path& file) { return access(file.c_str(), X_OK) == 0; }

// torchrun takes the interpreter that runs it. The nearest thing is that of the active environment.
std::string interpreter() {
  if (const char* chosen = std::getenv("PYTHON_EXEC"); chosen != nullptr && *chosen != '\0') return chosen;
  const char* path = std::getenv("PATH");
  for (const Value& folder : Value{"PATH", path != nullptr ? path : ""}.parts(':')) {
    for (const char* name : {"python3", "python"}) {
      if (const fs::path file = fs::path(folder.text) / name; is_executable(file)) return file;
    }
  }
  throw ConfigError("there is no python3 or python in PATH: activate an environment, or set PYTHON_EXEC");
}

}  // namespace

std::vector<std::string> rank_command(const LaunchFlags& flags, std::vector<std::string> words) {
  const bool module = flags.is_set("module");
  const bool native = flags.is_set("no-python");
  if (module && native) throw ConfigError("--module runs Python, so it cannot be used with --no-python");
  if (module) {
    words.insert(words.begin(), {interpreter(), "-u", "-m"});
  } else if (flags.is_set("run-path") || (!native && words.front().ends_with(".py"))) {
    if (!fs::exists(words.front())) throw ConfigError("there is no script '" + words.front() + "'");
    words.insert(words.begin(), {interpreter(), "-u"});
  }
  return words;
}

}  // namespace braid::cli
