#include "tools/launch/signals.h"

#include <cstring>

#include <fmt/core.h>
#include <sys/signalfd.h>
#include <unistd.h>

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

}  // namespace braid
