#pragma once

// The launcher, which does the work of torchrun's elastic agent. Each machine runs one, as a Node. One of them is the
// leader: it decides who takes part in each round and when a round ends, and hosts the ranks' store. The others are
// followers, which start and stop their ranks as it tells them over a ControlChannel.

#include "comm/store/protocol.h"
#include "tools/launch/binding.h"
#include "tools/launch/rank_output.h"
#include "tools/launch/subreaper.h"

namespace braid {

/// This machine's part in a job: its ranks in each round, and the signals that its launcher gets.
class Node {
 public:
  /// Runs in a rank's process, as a Subreaper::Body does. It gets the global rank.
  using Body = std::function<int(const Round& round, int rank)>;

  /// `options` must outlive the object. `program` is the name for messages.
  Node(const LaunchOptions& options, std::string program, Body body);

  const LaunchOptions& options() const { return options_; }
  const std::string& program() const { return program_; }

  void start(const Round& round);
  /// With the global rank.
  std::optional<Subreaper::Exit> next_exit() const;
  void signal_ranks(Signal signal) const;
  /// Returns once the round's processes are gone and their output is shown. It calls `meanwhile` while they die.
  void kill_ranks(const std::function<void()>& meanwhile = {});

  /// A signal that the launcher had not got before.
  std::optional<Signal> next_signal();
  /// The first one.
  std::optional<int> stop_signal() const;
  /// Whether there was a second Ctrl-C.
  bool impatient() const;

  /// Sleeps until something happens here or among `others`, for at most a heartbeat.
  void sleep(std::vector<pollfd> others) const;
  void log(std::string_view line) const;
  /// Logs the message, unless a rank has shown it on this launcher's console.
  void report(const Failure& failure) const;

 private:
  const LaunchOptions& options_;
  std::string program_;
  Body body_;
  std::vector<Cpus> cpus_;  // by local rank, if they are bound
  RankOutput output_;
  SignalQueue signals_;
  std::vector<int> heard_;
  int first_rank_ = INT32_MAX;  // no rank is this node's before its first round

  std::optional<Tee> tee_;  // outlives the ranks
  std::optional<Subreaper> subreaper_;
};

/// Runs a job in rounds, on this node and on the followers that come to `listener`, and returns its outcome.
Failure lead(Node& node, std::optional<Listener> listener);

/// Runs this node's ranks as the leader at `address` says, and returns the job's outcome.
///
/// A follower decides nothing, and kills its ranks when it loses the leader. So a node that is cut off cannot train on.
Failure follow(Node& node, const StoreAddress& address);

/// An outcome that is no rank's doing.
Failure job_failure(std::string message, int status = 1);
/// The outcome of a job whose ranks did not survive this signal.
Failure ended_by(int signal, std::string_view detail = "");

}  // namespace braid
