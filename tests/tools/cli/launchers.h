#pragma once

#include <set>
#include <sstream>

#include "comm/store/socket.h"
#include "tests/comm/home.h"
#include "tests/tools/cli/programs.h"

namespace braid::test {

/// For tests of braidrun, whose ranks are mostly shell scripts. All nodes share a home, which starts empty.
class Launchers : public Cli {
 protected:
  /// The words that run a script in the test's folder.
  Words script(const std::string& text) const { return {"sh", "-c", "cd \"$0\" || exit; " + text, folder_.path()}; }

  /// Whether the file comes to exist.
  bool appears(const std::string& name) const {
    return eventually([&] { return std::filesystem::exists(folder_ / name); });
  }

  TemporaryHome home_;
};

inline std::string free_port() { return std::to_string(Listener::at({"127.0.0.1"}).address.port); }

/// A command that may begin with variables, and whose program is looked up in PATH.
inline Words with_environment(const Words& words) { return Words{"/usr/bin/env"} + words; }

inline std::multiset<std::string> lines_of(const std::string& text) {
  std::multiset<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.insert(line);
  return lines;
}

}  // namespace braid::test
