#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include <braid/comm/activity.h>
#include <braid/core/error.h>
#include "comm/store/protocol.h"
#include "comm/store/socket.h"

namespace braid {

/// A rank's connection to the StoreServer. Its thread sends heartbeats and hears of faults, whatever the rank is doing.
/// World describes the methods. One thread at a time may gather, and any may call the rest.
class Store {
 public:
  /// The job's store is there, but has no place for this rank.
  class Rejected : public CommError {
   public:
    using CommError::CommError;
  };

  /// Waits for the server to listen, for as long as `patience`.
  Store(const StoreAddress& address, int rank, int size, Seconds patience = Seconds(60));
  ~Store();

  int rank() const { return rank_; }
  int size() const { return size_; }
  Seconds timeout() const { return timeout_; }
  void set_timeout(Seconds timeout) { timeout_ = timeout; }
  bool is_overdue(Seconds waited);

  /// The numeric addresses of this end of the connection, and of the server's.
  std::pair<std::string, std::string> route() const;
  void set_activity(Activity activity);

  std::vector<std::string> gather(std::string_view purpose, std::span<const int> members, std::string_view value);

  std::optional<std::string> fault() const;
  bool has_left(int rank) const;
  void sign_off(std::string_view topic, const std::map<int, int64_t>& calls);
  std::optional<int64_t> signed_off(int rank, std::string_view topic) const;
  /// For when no rank makes calls under the topic any more.
  void forget_sign_offs(std::string_view topic);
  /// Both return the job's fault.
  std::string raise(std::string_view cause);
  std::string raise_timeout(std::string_view cause);
  /// True if this rank is to print its failure: it is the job's first, or the server is lost and has left that to it.
  bool report(const Failure& failure);

  /// Keeps a cleanup that is safe only once all ranks have met again. Without such a meeting it never runs.
  void postpone(std::function<void()> cleanup);
  void run_postponed();

 private:
  using Lock = std::unique_lock<std::mutex>;

  void listen(const std::stop_token& stop);
  void lose_server(Lock& lock, bool frozen, const std::stop_token& stop);
  Activity activity() const;
  void handle(StoreMessage message);
  void send(const StoreMessage& message);
  bool wait(Lock& lock, Seconds limit, const std::function<bool()>& done);
  Seconds stalled(Seconds waited);
  std::string submit_fault(const StoreMessage& message);
  int64_t timeout_ms() const;

  int rank_;
  int size_;
  std::atomic<Seconds> timeout_ = default_timeout;
  Doorbell doorbell_;

  mutable std::mutex mutex_;  // guards all below
  std::condition_variable changed_;
  Connection connection_;
  bool welcomed_ = false;
  bool supervised_ = true;  // otherwise rank 0 hosts the server, and may freeze or end like any rank
  std::string server_host_;
  Stopwatch server_silence_;
  Stopwatch since_progress_;  // of any rank
  bool server_lost_ = false;
  int reporter_;
  Activity activity_;      // the transport's
  std::string gathering_;  // the purpose
  std::optional<std::vector<std::string>> gathered_;
  std::optional<bool> reported_first_;
  std::optional<std::string> fault_;
  std::set<int> left_;
  std::map<std::pair<int, std::string>, int64_t> signed_off_;  // by rank and topic
  std::vector<std::function<void()>> postponed_;

  std::jthread thread_;
};

}  // namespace braid
