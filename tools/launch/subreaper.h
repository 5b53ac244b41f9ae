#pragma once

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <system_error>

#include <sys/types.h>

#include "comm/descriptor.h"

namespace braid {

struct Signal {
  int number = 0;
  bool typed = false;  ///< It came from a key, so the terminal has sent it to the whole process group.
};

/// Such as "SIGTERM".
std::string name_of_signal(int number);

/// While it lives, these signals are read from a descriptor instead of being delivered to this thread or its new ones.
class SignalQueue {
 public:
  explicit SignalQueue(const sigset_t& signals);
  SignalQueue(const SignalQueue&) = delete;
  SignalQueue& operator=(const SignalQueue&) = delete;
  ~SignalQueue() { release(); }

  pollfd event() const { return {descriptor_.get(), POLLIN, 0}; }
  std::optional<Signal> next() const;
  /// Restores delivery. A forked child calls it, since it runs no destructors.
  void release();

 private:
  Descriptor descriptor_;
  sigset_t previous_mask_;
};

/// A process between the launcher and the ranks, which leaves none of their descendants behind.
///
/// A launcher that is killed cannot clean up, and a parent-death signal reaches no grandchildren. So the subreaper
/// forks the ranks and adopts their orphans, and it kills them all when this object or the launcher goes. The ranks
/// stay in the launcher's process group, so they can use its terminal.
class Subreaper {
 public:
  struct Exit {
    enum class Kind { exited, killed, not_started };
    int rank;
    Kind kind;
    int code;  ///< The status, the signal or errno.
  };
  /// Runs in a rank's process and returns its status. It throws a std::system_error if the rank cannot be started.
  using Body = std::function<int(int rank)>;

  Subreaper(int ranks, const Body& body);
  Subreaper(const Subreaper&) = delete;
  Subreaper& operator=(const Subreaper&) = delete;
  ~Subreaper() { kill_all(); }

  pollfd event() const { return {socket_.get(), POLLIN, 0}; }
  /// Does not block. Throws a CommError if the subreaper itself was killed.
  std::optional<Exit> next_exit() const;
  /// Passes a signal to the ranks that still run, unless the terminal has sent it to them too.
  void signal_ranks(Signal signal) const;
  /// Returns once the job's processes are gone, and calls `meanwhile` until then.
  void kill_all(const std::function<void()>& meanwhile = {});

 private:
  Descriptor socket_;
  pid_t process_ = -1;
};

}  // namespace braid
