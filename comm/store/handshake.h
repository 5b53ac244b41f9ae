#pragma once

// How a peer and a server show each other that they belong to one job:
//
//   server: challenge, a random number
//   peer:   response, a random number of its own and its proof
//   server: verdict, its own proof or a refusal
//
// A proof is an HMAC-SHA-256 of the side, both numbers and the job's id, keyed with the secret. So neither the id nor
// the secret travels, and a proof is of no use on another connection. The keys that encrypt all later messages are
// derived in the same way, so whoever relays the handshake can neither read the connection nor take it over.
//
// A Unix socket needs no secret. There the kernel says whose process is at the other end, and each side deals only
// with its own user.

#include <list>

#include <braid/core/error.h>
#include "comm/store/protocol.h"
#include "comm/store/socket.h"

namespace braid {

/// The server's side. It never blocks, and a stranger costs it a few bytes for a few seconds.
class Acceptor {
 public:
  /// Throws a ConfigError if it needs the job's secret and there is none to be had.
  explicit Acceptor(Listener listener);

  const StoreAddress& address() const { return listener_.address; }

  /// What to poll for. Call admit() after any of them, and at least once a second.
  std::vector<pollfd> events() const;
  /// The peers that have proved themselves since the last call. They have sent nothing else yet.
  std::vector<Connection> admit();

 private:
  struct PendingPeer {
    Connection connection;
    std::string challenge;
    Stopwatch wait;
  };

  void accept_connections();
  bool verify(PendingPeer& peer) const;

  Listener listener_;
  std::string secret_;
  std::list<PendingPeer> pending_;  // the oldest first
  bool accepting_ = true;           // pauses for a round when descriptors run out, so as not to spin
};

/// The server is there, but its job, its secret or its user is another.
class AuthenticationError : public CommError {
 public:
  using CommError::CommError;
};

/// The peer's side. It tries again while nothing answers at the address, and throws a CommError after `timeout`. An
/// AuthenticationError is thrown at once, and so is a ConfigError about the secret. The server's first messages may
/// have arrived already, so receive before polling.
Connection connect_authenticated(const StoreAddress& address, Seconds timeout);

}  // namespace braid
