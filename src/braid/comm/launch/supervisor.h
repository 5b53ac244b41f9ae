#pragma once

#include <set>
#include <string>

#include "braid/comm/launch.h"
#include "braid/comm/launch/keeper.h"
#include "braid/comm/launch/signals.h"
#include "braid/comm/store/server.h"

namespace braid {

/// Decides when a running job ends, and with what.
class Supervisor {
 public:
  struct Outcome {
    int status = 0;
    std::string message;  ///< Empty if there is nothing to say, or a rank has said it.
  };

  /// `program` is the name for messages.
  Supervisor(std::string program, const LaunchOptions& options, const Keeper& keeper, StoreServer& store,
             const SignalQueue& signals);

  /// Returns when the ranks that are left may be killed.
  Outcome run();

 private:
  void hear(Signal signal);
  bool finished();
  Failure ended_by_signal(std::string_view detail) const;
  void collect();
  Failure failure_of(Keeper::Ending ending) const;
  void sleep() const;

  std::string program_;
  Seconds shutdown_timeout_;
  const Keeper& keeper_;
  StoreServer& store_;
  const SignalQueue& signals_;
  std::set<int> running_;
  bool stopped_ = false;    // some rank has exited with stopped_status
  std::vector<int> heard_;  // signals
  Stopwatch since_signal_;  // the first
  std::optional<Stopwatch> since_failure_;
};

}  // namespace braid
