#pragma once

#include <csignal>
#include <optional>
#include <string>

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

}  // namespace braid
