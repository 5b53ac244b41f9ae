#pragma once

#include <span>
#include <string_view>
#include <utility>

#include <poll.h>

#include "comm/stopwatch.h"

namespace braid {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes the result of a system call. If that failed, throws a CommError that says "cannot `action`".
  Descriptor(int result, std::string_view action);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() { close(); }

  int get() const { return number_; }
  void close();

 private:
  int number_ = -1;
};

/// Throws a CommError that says "cannot `action`" and why, if a system call's result is negative.
void check_system(long result, std::string_view action);

/// Sleeps until one of the events, a signal or the limit.
void wait_for_events(std::span<pollfd> events, Seconds limit);

/// Wakes a thread that polls it.
class Doorbell {
 public:
  Doorbell();
  pollfd event() const { return {descriptor_.get(), POLLIN, 0}; }
  void ring() const;
  void clear() const;

 private:
  Descriptor descriptor_;
};

}  // namespace braid
