#pragma once

#include <algorithm>
#include <chrono>

#include <braid/comm/world.h>

namespace braid {

/// A barrier after work of unknown length. The ranks meet again and again until all have arrived, so the world's
/// timeout limits only how long one may go without progress.
class PatientBarrier {
 public:
  PatientBarrier(const World& world, std::string_view purpose) : world_(world), purpose_(purpose) {}

  /// For a rank that has made progress, and is still at work.
  void keep_waiting() {
    if (Clock::now() - met_ >= std::min(world_.timeout() / 4, std::chrono::duration<double>(1))) meet("working");
  }

  /// Collective.
  void arrive() {
    while (!meet("")) continue;
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool meet(std::string_view state) {
    const bool all_arrived = std::ranges::all_of(world_.all_gather(purpose_, state), &std::string::empty);
    met_ = Clock::now();
    return all_arrived;
  }

  const World& world_;
  std::string_view purpose_;
  Clock::time_point met_ = Clock::now();
};

}  // namespace braid
