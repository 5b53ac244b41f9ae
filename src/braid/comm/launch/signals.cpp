#include "braid/comm/launch/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

namespace braid {

SignalQueue::SignalQueue(const sigset_t& signals)
    : descriptor_(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "watch for signals") {
  pthread_sigmask(SIG_BLOCK, &signals, &previous_mask_);
}

std::optional<int> SignalQueue::next() const {
  signalfd_siginfo signal;
  if (read(descriptor_.get(), &signal, sizeof signal) != sizeof signal) return std::nullopt;
  return static_cast<int>(signal.ssi_signo);
}

void SignalQueue::release() {
  descriptor_.close();
  pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr);
}

}  // namespace braid
