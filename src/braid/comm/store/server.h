#pragma once

#include <list>
#include <mutex>
#include <thread>

#include "braid/comm/store/gate.h"
#include "braid/comm/store/rendezvous.h"

namespace braid {

/// Where a job's ranks meet, and its watchdog. It serves from a thread of its own.
///
/// It keeps two things apart. The fault makes all waits fail, and a program may handle that. The failure is what the
/// job ends with, and only the first to claim it prints a message.
class StoreServer {
 public:
  /// A `supervised` server is told when processes end, so a rank may close its Store and open another later.
  StoreServer(Listener listener, int size, bool supervised = false);

  const StoreAddress& address() const { return gate_.address(); }

  /// Says that a rank's process has ended well.
  void mark_left(int rank);
  /// True if this is the job's first failure.
  bool claim(const Failure& failure);
  std::optional<Failure> failure() const;
  /// Set once a rank's heartbeats have stopped for too long. That rank will never end by itself.
  std::optional<Failure> frozen() const;

 private:
  struct Client {
    Connection connection;
    int rank = -1;  // until it has said hello
    bool gathering = false;
    bool said_goodbye = false;
    Seconds timeout = default_timeout;
    Stopwatch silence;
  };
  struct Rank {
    int connections = 0;
    std::optional<Stopwatch> disconnected;
    bool left = false;
  };

  void serve(const std::stop_token& stop);
  void read(Client& client);
  void admit(Client& client, const Message& hello);
  void handle(Client& client, Message message);
  void gather(Client& client, Message message);
  void sign_off(int rank, const Message& message);
  void diagnose_timeout(int rank, Seconds timeout, std::string cause);
  void watch();
  void freeze(Client& client);
  void leave(int rank);
  void check_awaited(int rank);
  bool record(const Failure& failure);
  void raise(const std::string& fault);
  void broadcast(const Message& message);
  int size() const { return static_cast<int>(ranks_.size()); }

  Gate gate_;
  bool supervised_;
  Doorbell doorbell_;

  mutable std::mutex mutex_;  // guards all below
  std::list<Client> clients_;
  std::vector<Rank> ranks_;
  Rendezvous rendezvous_;
  std::optional<std::string> fault_;
  std::optional<Failure> failure_;
  std::optional<Failure> frozen_;

  std::jthread thread_;
};

}  // namespace braid
