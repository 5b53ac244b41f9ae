#pragma once

#include <set>

#include "comm/store/server.h"
#include "tools/launch/node.h"
#include "tools/launch/roster.h"

namespace braid {

/// Watches the ranks of one round, on all nodes. It decides when the round ends, and with what.
class Supervisor {
 public:
  struct Outcome {
    Failure result;          ///< Without a message if no rank failed.
    bool disturbed = false;  ///< By a signal or a change of nodes, so the result does not speak for the program.
  };

  Supervisor(Node& node, Roster& roster, StoreServer& store, int ranks);

  /// Returns when the round's processes are gone.
  Outcome run();

 private:
  void listen();
  void ask_to_stop(Signal signal);
  void record(Keeper::Ending ending);
  void record(const Roster::Loss& loss);
  Failure failure_of(Keeper::Ending ending) const;
  bool finished();
  void kill_ranks();

  Node& node_;
  Roster& roster_;
  StoreServer& store_;
  std::set<int> running_;
  bool stopped_ = false;      // some rank has exited with stopped_status
  std::vector<int> signals_;  // passed on
  std::optional<Failure> loss_;
  Stopwatch since_signal_;
  std::optional<Stopwatch> since_failure_;
};

/// Runs a job in rounds, on this node and on the followers that come to `listener`, and returns its outcome.
Failure lead(Node& node, std::optional<Listener> listener);

}  // namespace braid
