#pragma once

#include <list>

#include "comm/store/handshake.h"
#include "tools/launch/control.h"
#include "tools/launch/subreaper.h"

namespace braid {

/// The leader's view of its followers, which is the state of torchrun's rendezvous. Those that take part in the round
/// are its members, and the others wait.
class Membership {
 public:
  struct Loss {
    int first_rank;
    int ranks;
    std::string message;
  };
  /// What members have reported since the last call of serve(), and which of them were lost.
  struct Updates {
    std::vector<int> signals;  ///< That their launchers got.
    std::vector<Subreaper::Exit> exits;
    std::vector<Loss> losses;
  };

  /// A job on one node has no listener. `options` must outlive the object.
  Membership(const LaunchOptions& options, std::optional<Listener> listener);

  std::vector<pollfd> events() const;
  /// Admits followers, reads their messages and drops those that are lost. Call it several times a second.
  Updates serve();

  /// How many the next round would have, with the leader.
  int nodes() const;
  /// Whether a node waits for which the round has room.
  bool can_grow() const;
  /// Where all of those nodes reach this one.
  std::string own_address() const;
  /// Such as "rank 3", or "rank 3 on node 1 (host)" if there are several nodes.
  std::string name_of_rank(int rank) const;

  /// Chooses the members, and counts them and their ranks into the round.
  void choose_members(Round& round);
  /// Gives each member its part of the round.
  void start(Round round);
  void broadcast(const ControlMessage& message);
  /// Whether all members have answered ControlMessage::Type::kill.
  bool idle() const;
  /// Tells the members that got a signal to exit with this outcome. True if there were any.
  bool release_leavers(const Failure& outcome);
  /// Tells all to exit, and waits briefly until they have heard.
  void finish(const Failure& outcome);

 private:
  struct Follower {
    enum class State { entering, waiting, working, idle, released };

    ControlChannel channel;
    State state = State::entering;
    std::string host;
    std::string token;
    int node_rank = -1;
    int ranks = 0;
    bool leaving = false;
    int node = 0;  // in the round
    int first_rank = 0;

    bool member() const { return state == State::working || state == State::idle; }
    bool available() const { return (state == State::waiting || member()) && !leaving; }
    std::string name() const;
    void release(const Failure& outcome);
  };

  void handle(Follower& follower, const ControlMessage& message, Updates& updates);
  void admit(Follower& follower, const ControlMessage& join);

  const LaunchOptions& options_;
  std::optional<Acceptor> acceptor_;
  std::list<Follower> followers_;  // as they came
};

}  // namespace braid
