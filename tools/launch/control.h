#pragma once

#include <deque>

#include "comm/store/protocol.h"
#include "tools/launch/round.h"

namespace braid {

/// What the launchers of one job say to each other.
struct ControlMessage {
  enum class Type : std::uint8_t {
    // From a follower.   Numbers; texts.
    join,     // ranks, node rank or -1, least nodes, most nodes; host, token
    ended,    // rank, kind, code
    leaving,  // signal
    idle,
    // From the leader.
    start,   // a Round
    signal,  // signal
    kill,
    report,  // a Failure, after which the job goes on
    finish,  // a Failure, or the job's other outcome
    // From both.
    heartbeat,
  };

  Type type;
  std::vector<int64_t> numbers;
  std::vector<std::string> texts;

  int number(size_t index) const { return static_cast<int>(numbers.at(index)); }

  static ControlMessage of(const Round& round);
  static ControlMessage of(Type type, const Failure& failure);
  Round round() const;
  Failure failure() const;
};

/// A connection between the leader and a follower, which notices when the other side is gone. It never blocks.
class ControlChannel {
 public:
  ControlChannel(Connection connection, Seconds timeout) : connection_(std::move(connection)), timeout_(timeout) {}

  pollfd event() const { return connection_.event(); }
  const Descriptor& socket() const { return connection_.socket(); }
  void send(const ControlMessage& message);
  /// Reads what has come, and sends a heartbeat if one is due. Call it several times a second.
  void poll();
  std::optional<ControlMessage> next();
  /// Why the other side counts as lost, if it does. What it sent before can still be read.
  std::optional<std::string> loss();
  void close() { connection_.close(); }

 private:
  Connection connection_;
  Seconds timeout_;
  Stopwatch since_heard_;
  Stopwatch since_heartbeat_;
  std::deque<ControlMessage> unread_;
};

}  // namespace braid
