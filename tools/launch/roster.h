#pragma once

#include <list>

#include "comm/store/handshake.h"
#include "tools/launch/keeper.h"
#include "tools/launch/line.h"

namespace braid {

/// The leader's view of its followers. Those that take part in the round are its members, and the others wait.
class Roster {
 public:
  struct Loss {
    int first_rank;
    int ranks;
    std::string message;
  };
  /// What members have said, or what has befallen them.
  struct News {
    std::vector<int> signals;  ///< That their launchers got.
    std::vector<Keeper::Ending> endings;
    std::vector<Loss> losses;
  };

  /// A job on one node has no listener. `options` must outlive the object.
  Roster(const LaunchOptions& options, std::optional<Listener> listener);

  std::vector<pollfd> events() const;
  /// Admits, hears and drops followers. Call it several times a second.
  News serve();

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
  void tell_members(const Note& note);
  /// Whether all members have answered Note::Type::kill.
  bool idle() const;
  /// Tells the members that got a signal to exit with this outcome. True if there were any.
  bool release_leavers(const Failure& outcome);
  /// Tells all to exit, and waits briefly until they have heard.
  void finish(const Failure& outcome);

 private:
  struct Follower {
    enum class State { entering, waiting, working, idle, released };

    Line line;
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

  void hear(Follower& follower, const Note& note, News& news);
  void admit(Follower& follower, const Note& join);

  const LaunchOptions& options_;
  std::optional<Gate> gate_;
  std::list<Follower> followers_;  // as they came
};

}  // namespace braid
