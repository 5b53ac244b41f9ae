#include <algorithm>
#include <set>

#include <fmt/core.h>

#include <braid/comm/launch.h>
#include "comm/store/server.h"
#include "tools/launch/membership.h"
#include "tools/launch/node.h"

namespace braid {
namespace {

using ExitKind = Subreaper::Exit::Kind;

// How long a rank has to print its failure and exit.
constexpr Seconds report_grace{10};
// As under torchrun.
constexpr Seconds default_shutdown_timeout{30};
// Nodes that are started together come within this time.
constexpr Seconds unremarkable_wait{5};

/// Watches the ranks of one round, on all nodes. It decides when the round ends, and with what.
class Supervisor {
 public:
  struct Outcome {
    Failure result;          ///< Without a message if no rank failed.
    bool disturbed = false;  ///< By a signal or a change of nodes, so the result does not speak for the program.
  };

  Supervisor(Node& node, Membership& membership, StoreServer& store, int ranks);

  /// Returns when the round's processes are gone.
  Outcome run();

 private:
  void listen();
  void ask_to_stop(Signal signal);
  void record(Subreaper::Exit ended);
  void record(const Membership::Loss& loss);
  Failure failure_of(Subreaper::Exit ended) const;
  bool finished();
  void kill_ranks();

  Node& node_;
  Membership& membership_;
  StoreServer& store_;
  std::set<int> running_;
  bool stopped_ = false;      // some rank has exited with stopped_status
  std::vector<int> signals_;  // passed on
  std::optional<Failure> loss_;
  Stopwatch since_signal_;
  std::optional<Stopwatch> since_failure_;
};

Supervisor::Supervisor(Node& node, Membership& membership, StoreServer& store, int ranks)
    : node_(node), membership_(membership), store_(store) {
  for (int rank = 0; rank < ranks; ++rank) running_.insert(rank);
}

Supervisor::Outcome Supervisor::run() {
  do {
    node_.sleep(membership_.events());
    listen();
  } while (!finished());
  const std::optional<Failure> failure = store_.failure();
  kill_ranks();
  if (!failure) return {job_failure("", stopped_ ? stopped_status : 0), !signals_.empty()};
  // Ranks often fail of a lost node before it is known to be lost.
  return {loss_.value_or(*failure), !signals_.empty() || loss_.has_value()};
}

void Supervisor::listen() {
  // Signals come first: Ctrl-C also kills the ranks, which is then no failure of theirs.
  while (const std::optional<Signal> signal = node_.next_signal()) ask_to_stop(*signal);
  const Membership::Updates updates = membership_.serve();
  for (const int signal : updates.signals) ask_to_stop({signal});
  for (const Subreaper::Exit ended : updates.exits) record(ended);
  for (const Membership::Loss& loss : updates.losses) record(loss);
  while (const std::optional<Subreaper::Exit> ended = node_.next_exit()) record(*ended);
  if (const std::optional<Failure> frozen = store_.frozen()) store_.claim(*frozen);

  const bool stopping = !signals_.empty() || stopped_ || running_.empty() || store_.failure();
  if (membership_.can_grow() && !stopping) {
    node_.log("a node has joined, so the ranks are asked to stop");
    ask_to_stop({SIGTERM});
  }
}

// The store hears nothing of it, since the ranks need each other to save.
void Supervisor::ask_to_stop(Signal signal) {
  if (std::ranges::count(signals_, signal.number) > 0) return;
  if (signals_.empty()) since_signal_ = {};
  signals_.push_back(signal.number);
  node_.signal_ranks(signal);
  membership_.broadcast({ControlMessage::Type::signal, {signal.number}});
}

void Supervisor::record(Subreaper::Exit ended) {
  const auto [rank, kind, code] = ended;
  if (running_.erase(rank) == 0) return;
  const int signal = kind == ExitKind::killed ? code : code - 128;  // which is how a shell tells of one
  if (kind == ExitKind::exited && (code == 0 || code == stopped_status)) {
    stopped_ |= code == stopped_status;
    store_.mark_left(rank);
  } else if (kind != ExitKind::not_started && std::ranges::count(signals_, signal) > 0) {
    store_.claim(ended_by(signal));
  } else {
    store_.claim(failure_of(ended));
  }
}

void Supervisor::record(const Membership::Loss& loss) {
  const size_t unfinished =
      std::erase_if(running_, [&](int rank) { return loss.first_rank <= rank && rank < loss.first_rank + loss.ranks; });
  if (!loss_) loss_ = job_failure(loss.message);
  if (unfinished > 0) store_.claim(*loss_);
}

Failure Supervisor::failure_of(Subreaper::Exit ended) const {
  const auto [rank, kind, code] = ended;
  Failure failure{.rank = rank, .printed_by_rank = false};
  switch (kind) {
    case ExitKind::exited:
      failure.status = code;
      failure.message = fmt::format("{} exited with status {}", membership_.name_of_rank(rank), code);
      break;
    case ExitKind::killed:
      failure.message = fmt::format("{} was killed by {}{}", membership_.name_of_rank(rank), name_of_signal(code),
                                    code == SIGKILL ? " (the kernel does that when memory runs out)" : "");
      break;
    case ExitKind::not_started:
      failure = job_failure(fmt::format("cannot start {}", node_.program()), 2);
      if (node_.options().cluster.max_nodes > 1) failure.message += " as " + membership_.name_of_rank(rank);
      failure.message += ": " + std::generic_category().message(code);
      if (code == ENOENT && node_.program().find('/') == std::string::npos) {
        failure.message += " (it is not in PATH: give its path)";
      }
      break;
  }
  return failure;
}

bool Supervisor::finished() {
  if (running_.empty()) return true;
  if (signals_.empty()) {
    const std::optional<Failure> failure = store_.failure();
    if (!failure) return false;
    if (!since_failure_) since_failure_.emplace();
    return !failure->printed_by_rank || !running_.contains(failure->rank) || since_failure_->elapsed() > report_grace;
  }
  // Ranks may be saving, so even a failure leaves them their time.
  const std::optional<Seconds> chosen = node_.options().shutdown_timeout;
  const Seconds timeout = chosen.value_or(default_shutdown_timeout);
  if (!chosen && store_.in_use() && !store_.failure()) since_signal_ = {};
  if (node_.impatient()) {
    store_.claim(ended_by(SIGINT));
  } else if (since_signal_.elapsed() > timeout) {
    store_.claim(
        ended_by(signals_.front(), fmt::format(": {} had not stopped after {:g} s (--shutdown-timeout), and was killed",
                                               membership_.name_of_rank(*running_.begin()), timeout.count())));
  } else {
    return store_.frozen().has_value();
  }
  return true;
}

// No new round may begin beside this one, so each member must answer or be lost. A job that ends need not wait.
void Supervisor::kill_ranks() {
  const auto serve = [&] {
    for (const Membership::Loss& loss : membership_.serve().losses) record(loss);
    while (node_.next_signal()) continue;
  };
  membership_.broadcast({ControlMessage::Type::kill});
  node_.kill_ranks(serve);
  for (serve(); !membership_.idle() && !node_.stop_signal(); serve()) node_.sleep(membership_.events());
}

class Leader {
 public:
  Leader(Node& node, std::optional<Listener> listener)
      : node_(node),
        cluster_(node.options().cluster),
        membership_(node.options(), std::move(listener)),
        round_{.max_restarts = node.options().max_restarts} {}

  Failure run() {
    std::optional<Failure> outcome;
    for (; !outcome; ++round_.number) {
      outcome = gather_nodes();
      if (!outcome) outcome = conclude(run_round());
    }
    membership_.finish(*outcome);
    return *outcome;
  }

 private:
  // Returns why the round cannot begin, if so.
  std::optional<Failure> gather_nodes() {
    Stopwatch wait;
    std::optional<Stopwatch> last_call;
    for (bool told = false;; node_.sleep(membership_.events())) {
      membership_.serve();
      if (node_.next_signal()) return ended_by(*node_.stop_signal());
      const int nodes = membership_.nodes();
      if (nodes >= cluster_.min_nodes) {
        if (!last_call) last_call.emplace();
        if (nodes == cluster_.max_nodes || round_.number > 0 || last_call->elapsed() >= cluster_.last_call) return {};
      } else if (wait.elapsed() > cluster_.join_timeout) {
        return job_failure(fmt::format("only {} of {} nodes came within {:g} s (--rdzv-conf join_timeout)", nodes,
                                       cluster_.min_nodes, cluster_.join_timeout.count()));
      }
      if (wait.elapsed() > unremarkable_wait && !std::exchange(told, true)) {
        node_.log(fmt::format("waiting for nodes: {} of {} are here", nodes, cluster_.max_nodes));
      }
    }
  }

  Supervisor::Outcome run_round() {
    // The id is new, so that a rank of an earlier round cannot join.
    Listener listener =
        cluster_.max_nodes == 1 ? Listener::local() : Listener::at({membership_.own_address(), 0, random_id()});
    round_.store = listener.address;
    round_.master_port = node_.options().master_port;
    if (round_.master_port == 0) round_.master_port = Listener::at({round_.master_address(), 0}).address.port;
    membership_.choose_members(round_);
    if (cluster_.min_nodes < cluster_.max_nodes) {
      say(job_failure(fmt::format("starting the ranks: {} on {} of at most {} nodes", round_.size, round_.nodes,
                                  cluster_.max_nodes)));
    }
    membership_.start(round_);
    node_.start(round_);
    StoreServer store(std::move(listener), round_.size, /*supervised=*/true);  // after the fork, as it starts a thread
    return Supervisor(node_, membership_, store, round_.size).run();
  }

  // Returns the job's outcome, or nothing if another round follows.
  std::optional<Failure> conclude(const Supervisor::Outcome& outcome) {
    const Failure& result = outcome.result;
    const bool failed = !result.message.empty();
    if (node_.stop_signal() || (!failed && !outcome.disturbed)) return result;
    const bool left = membership_.release_leavers(result);
    if (outcome.disturbed && membership_.nodes() >= cluster_.min_nodes) {
      if (result.message != ended_by(result.status - 128).message) say(result);  // ranks may die of being asked to stop
      if (left) say(job_failure("a node has left, as it was asked to stop"));
      return {};
    }
    if (left || !failed || round_.restarts == round_.max_restarts) return result;
    say(result);
    say(job_failure(fmt::format("restart {} of {}", ++round_.restarts, round_.max_restarts)));
    return {};
  }

  void say(const Failure& event) {
    node_.report(event);
    membership_.broadcast(ControlMessage::of(ControlMessage::Type::report, event));
  }

  Node& node_;
  const ClusterOptions& cluster_;
  Membership membership_;
  Round round_;
};

}  // namespace

Failure lead(Node& node, std::optional<Listener> listener) { return Leader(node, std::move(listener)).run(); }

}  // namespace braid
