#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "comm/store/handshake.h"
#include "comm/store/rank_status.h"

namespace braid {

/// The gathers in progress. A rank is in at most one, and a finished one leaves nothing behind.
class Rendezvous {
 public:
  struct Key {
    std::string purpose;
    std::vector<int> members;
    auto operator<=>(const Key&) const = default;
  };

  explicit Rendezvous(int size) : places_(size, nullptr) {}

  /// Adds a rank's value. The last member to come gets them all, in the order of the members.
  std::optional<std::vector<std::string>> join(int rank, const Key& key, std::string value);

  /// The gather that a rank waits in, or null.
  const Key* place_of(int rank) const { return places_[rank]; }
  /// The members that a rank waits for.
  std::vector<int> awaited_by(int rank) const;
  /// A rank that waits for this one in another gather, while this one waits for it.
  std::optional<int> deadlocked_with(int rank) const;

 private:
  std::map<Key, std::map<int, std::string>> values_;  // by rank
  std::vector<const Key*> places_;                    // by rank, into values_
};

/// Where a job's ranks meet, like PyTorch's TCPStore, and its watchdog. It serves from a thread of its own.
///
/// It keeps two things apart. The fault makes all waits fail, and a program may handle that. The failure is what the
/// job ends with, and only the first to claim it prints a message.
///
/// A fault is held back for a moment, in which the ranks run into their waits and their heartbeats tell of those. If a
/// rank has died or a deadline was missed, it then goes out with a report on all ranks.
class StoreServer {
 public:
  /// A `supervised` server is told when processes end, so a rank may close its Store and open another later.
  /// Otherwise rank 0 hosts it, and each rank joins once.
  StoreServer(Listener listener, int size, bool supervised = false);

  const StoreAddress& address() const { return acceptor_.address(); }

  /// Says that a rank's process has ended well.
  void mark_left(int rank);
  /// True if this is the job's first failure. A message that begins with the failed rank, as in "rank 3 was killed",
  /// is given that report, which takes up to `longest_fault_delay`.
  bool claim(const Failure& failure);
  std::optional<Failure> failure() const;
  /// Set once a rank's heartbeats have stopped for too long. That rank will never end by itself.
  std::optional<Failure> frozen() const;
  /// Whether any rank is connected.
  bool in_use() const;
  /// Returns when all ranks have come and gone, after `timeout` without progress, or some seconds after a fault.
  void wait_for_ranks(Seconds timeout);

 private:
  struct Client {
    Connection connection;
    int rank = -1;  // until it has said hello
    bool gathering = false;
    bool said_goodbye = false;
    Seconds timeout = default_timeout;
    Stopwatch silence;
    int64_t progress = 0;        // its own count
    int64_t heard_progress = 0;  // the job's, when it was last told
  };
  struct Rank {
    int connections = 0;
    std::optional<Stopwatch> disconnected;
    bool left = false;
    RankStatus status;
  };
  struct PendingFault {
    std::string cause;
    Stopwatch duration;
    Stopwatch calm;  // since a rank last moved on
  };

  void serve(const std::stop_token& stop);
  void read(Client& client);
  void admit(Client& client, const StoreMessage& hello);
  void handle(Client& client, StoreMessage message);
  void note(int rank, Activity activity);
  void share_progress(Client& client, int64_t count);
  void gather(Client& client, StoreMessage message);
  void sign_off(int rank, const StoreMessage& message);
  void diagnose_timeout(int rank, Seconds timeout, std::string cause);
  void watch();
  void freeze(Client& client);
  void leave(int rank);
  void check_awaited(int rank);
  bool record(const Failure& failure);
  void raise(const std::string& cause);
  void settle_fault();
  void publish(const std::string& fault);
  std::vector<RankStatus> statuses() const;
  void choose_reporter();
  void broadcast(const StoreMessage& message);
  int size() const { return static_cast<int>(ranks_.size()); }

  Acceptor acceptor_;
  bool supervised_;
  Doorbell doorbell_;

  mutable std::mutex mutex_;  // guards all below
  std::condition_variable changed_;
  std::list<Client> clients_;
  std::vector<Rank> ranks_;
  Rendezvous rendezvous_;
  int64_t progress_ = 0;  // the heartbeats that have told of some
  std::optional<PendingFault> pending_fault_;
  bool rank_report_due_ = false;  // even if no rank is lost: after a timeout, or on a launcher's word
  std::string rank_report_;
  int reporter_ = 0;  // prints the job's message if this server is lost
  std::optional<std::string> fault_;
  std::optional<Failure> failure_;
  std::optional<Failure> frozen_;

  std::jthread thread_;
};

}  // namespace braid
