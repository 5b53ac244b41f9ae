#pragma once

#include <chrono>

namespace braid {

using Seconds = std::chrono::duration<double>;

/// Measures a wait against its deadline. Read it at least once a second: a longer gap means that this process was
/// itself suspended, and is not held against its peers. So a job survives Ctrl-Z.
class Stopwatch {
 public:
  Seconds elapsed() {
    const Clock::time_point now = Clock::now();
    if (now - read_ < longest_gap) elapsed_ += now - read_;
    read_ = now;
    return elapsed_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Seconds longest_gap{2};

  Clock::time_point read_ = Clock::now();
  Seconds elapsed_{0};
};

}  // namespace braid
