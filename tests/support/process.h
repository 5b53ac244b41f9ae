#pragma once

#include <chrono>
#include <csignal>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/check.h"
#include "tests/support/eventually.h"
#include "tests/support/files.h"

namespace braid::test {

/// One of the built programs, running with its output in files. It is killed if it outlives the object.
class Process {
 public:
  /// The first word names a program in build/bin.
  explicit Process(std::vector<std::string> command) {
    command.front() = program(command.front());
    std::vector<char*> arguments(command.size() + 1);
    for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 1, (folder_ / "out").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
    posix_spawn_file_actions_addopen(&actions, 2, (folder_ / "err").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
    const int error = posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    require<Error>(error == 0, "cannot start {}", command.front());
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    if (!ended_ && kill(id_, SIGKILL) == 0) waitpid(id_, nullptr, 0);
  }

  /// Tests are in build/tests/bin.
  static std::string program(const std::string& name) {
    return (std::filesystem::read_symlink("/proc/self/exe") / "../../../bin" / name).lexically_normal();
  }

  pid_t id() const { return id_; }
  /// The exit status, or -1 after a signal or the deadline.
  int wait() {
    ended_ = ended_ || eventually([&] { return waitpid(id_, &status_, WNOHANG) == id_; });
    return ended_ && WIFEXITED(status_) ? WEXITSTATUS(status_) : -1;
  }
  std::string output() const { return read_file(folder_ / "out"); }
  /// Without LeakSanitizer's remark on a rank that the launcher killed during its leak check.
  std::string errors() const {
    std::string text = read_file(folder_ / "err");
    for (size_t at = 0; (at = text.find("==Unable to get registers from thread")) != std::string::npos;) {
      const size_t line = text.rfind('\n', at) + 1;
      text.erase(line, std::min(text.find('\n', at), text.size()) + 1 - line);
    }
    return text;
  }

 private:
  TemporaryFolder folder_;
  pid_t id_ = 0;
  int status_ = 0;
  bool ended_ = false;
};

}  // namespace braid::test
