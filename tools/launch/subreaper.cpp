#include "tools/launch/subreaper.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/check.h"

namespace braid {

std::string name_of_signal(int number) {
  const char* abbreviation = sigabbrev_np(number);
  return abbreviation != nullptr ? fmt::format("SIG{}", abbreviation) : fmt::format("signal {}", number);
}

SignalQueue::SignalQueue(const sigset_t& signals)
    : descriptor_(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "watch for signals") {
  pthread_sigmask(SIG_BLOCK, &signals, &previous_mask_);
}

std::optional<Signal> SignalQueue::next() const {
  signalfd_siginfo signal;
  if (read(descriptor_.get(), &signal, sizeof signal) != sizeof signal) return std::nullopt;
  const auto number = static_cast<int>(signal.ssi_signo);
  return Signal{number, signal.ssi_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT)};
}

void SignalQueue::release() {
  descriptor_.close();
  pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr);
}

namespace {

using Exit = Subreaper::Exit;

// A process that is stuck in a driver does not die even of SIGKILL.
constexpr Seconds kill_timeout{30};

void tell(const Descriptor& socket, Exit ended) { send(socket.get(), &ended, sizeof ended, MSG_NOSIGNAL); }

// Only children are signalled: their ids cannot be reused until they are reaped.
void kill_children() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const pid_t process = std::atoi(entry.path().filename().c_str());
    std::string line;  // id (name) state parent ...
    if (process <= 0 || !std::getline(std::ifstream(entry.path() / "stat"), line, '\0')) continue;
    char state = 0;
    pid_t parent = 0;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent;
    if (parent == getpid()) kill(process, SIGKILL);
  }
}

/// The subreaper's own side.
class Children {
 public:
  Children(Descriptor socket, const sigset_t& signals) : socket_(std::move(socket)), signals_(signals) {}

  void start(int rank, const Subreaper::Body& body) {
    const pid_t subreaper = getpid();
    const pid_t process = fork();
    if (process == 0) _exit(run_rank(subreaper, rank, body));
    if (process < 0) return tell(socket_, {rank, Exit::Kind::not_started, errno});
    ranks_[process] = rank;
  }

  void watch(pid_t launcher) {
    while (getppid() == launcher) {
      reap();
      Signal signal;
      const ssize_t count = recv(socket_.get(), &signal, sizeof signal, MSG_DONTWAIT);
      if (count == 0 || (count < 0 && errno != EAGAIN)) return;
      if (count > 0) signal_ranks(signal);
      sleep(socket_.get());
    }
  }

  // Each round's orphans become children, and die in the next.
  void kill_all() {
    socket_.close();
    signal_ranks({SIGKILL});
    for (Stopwatch wait; reap() && wait.elapsed() < kill_timeout; sleep(-1)) kill_children();
  }

 private:
  int run_rank(pid_t subreaper, int rank, const Subreaper::Body& body) noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != subreaper) return 1;
    signals_.release();
    try {
      const int status = body(rank);
      std::fflush(nullptr);
      return status;
    } catch (const std::system_error& error) {
      tell(socket_, {rank, Exit::Kind::not_started, error.code().value()});
      return 1;
    }
  }

  // False once there are no children.
  bool reap() {
    int status = 0;
    pid_t process = 0;
    while ((process = waitpid(-1, &status, WNOHANG)) > 0) {
      const auto rank = ranks_.extract(process);
      if (!rank) continue;
      tell(socket_, WIFEXITED(status) ? Exit{rank.mapped(), Exit::Kind::exited, WEXITSTATUS(status)}
                                      : Exit{rank.mapped(), Exit::Kind::killed, WTERMSIG(status)});
    }
    return process == 0;
  }

  void signal_ranks(Signal signal) const {
    for (const auto& [process, rank] : ranks_) {
      if (!signal.typed || getpgid(process) != launchers_group_) kill(process, signal.number);
    }
  }

  void sleep(int socket) const {
    std::array events{signals_.event(), pollfd{socket, POLLIN, 0}};
    wait_for_events(events, Seconds(0.5));
    while (signals_.next()) continue;
  }

  Descriptor socket_;
  SignalQueue signals_;
  pid_t launchers_group_ = getpgrp();
  std::map<pid_t, int> ranks_;  // those not yet reaped
};

void keep(Descriptor socket, pid_t launcher, int ranks, const Subreaper::Body& body) noexcept {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t all;
  sigfillset(&all);
  Children children(std::move(socket), all);
  for (int rank = 0; rank < ranks; ++rank) children.start(rank, body);
  // Whoever kills the launcher by its group or its name must not hit the subreaper too. A group of its own in the same
  // session would not do: where no shell is above the launcher, the last rank's end would then orphan the launcher's
  // group, and the kernel hangs up such a group if any process in it is stopped.
  setsid();
  prctl(PR_SET_NAME, "rank-keeper");
  children.watch(launcher);
  children.kill_all();
}

}  // namespace

Subreaper::Subreaper(int ranks, const Body& body) {
  std::array<int, 2> ends{};
  check_system(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "open a socket pair");
  socket_ = Descriptor(ends[0], "open a socket pair");
  Descriptor other_end(ends[1], "open a socket pair");
  std::fflush(nullptr);  // or every rank would write the buffered output again
  const pid_t launcher = getpid();
  process_ = fork();
  check_system(process_, "start a process");
  if (process_ > 0) return;
  socket_.close();
  keep(std::move(other_end), launcher, ranks, body);
  _exit(0);
}

std::optional<Exit> Subreaper::next_exit() const {
  Exit ended{};
  const ssize_t count = recv(socket_.get(), &ended, sizeof ended, MSG_DONTWAIT);
  if (count < 0 && errno == EAGAIN) return std::nullopt;
  require<CommError>(count > 0, "the ranks' parent process was killed");
  return ended;
}

void Subreaper::signal_ranks(Signal signal) const { send(socket_.get(), &signal, sizeof signal, MSG_NOSIGNAL); }

void Subreaper::kill_all(const std::function<void()>& meanwhile) {
  if (process_ < 0) return;
  shutdown(socket_.get(), SHUT_RDWR);
  kill(process_, SIGCONT);
  while (waitpid(process_, nullptr, WNOHANG) == 0) {  // the subreaper has the deadline
    if (meanwhile) meanwhile();
    std::this_thread::sleep_for(Seconds(0.002));
  }
  process_ = -1;
}

}  // namespace braid
