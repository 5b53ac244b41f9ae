#include "tools/launch/leader.h"

#include <fmt/core.h>

#include "tools/launch/supervisor.h"

namespace braid {
namespace {

// Nodes that are started together come within this time.
constexpr Seconds unremarkable_wait{5};

class Leader {
 public:
  Leader(Node& node, std::optional<Listener> listener)
      : node_(node),
        cluster_(node.options().cluster),
        roster_(node.options(), std::move(listener)),
        round_{.max_restarts = node.options().max_restarts} {}

  Failure run() {
    std::optional<Failure> outcome;
    for (; !outcome; ++round_.number) {
      outcome = gather_nodes();
      if (!outcome) outcome = conclude(run_round());
    }
    roster_.finish(*outcome);
    return *outcome;
  }

 private:
  // Returns why the round cannot begin, if so.
  std::optional<Failure> gather_nodes() {
    Stopwatch wait;
    std::optional<Stopwatch> last_call;
    for (bool told = false;; node_.sleep(roster_.events())) {
      roster_.serve();
      if (node_.next_signal()) return ended_by(*node_.stop_signal());
      const int nodes = roster_.nodes();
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
        cluster_.max_nodes == 1 ? Listener::local() : Listener::at({roster_.own_address(), 0, random_id()});
    round_.store = listener.address;
    round_.master_port = node_.options().master_port;
    if (round_.master_port == 0) round_.master_port = Listener::at({round_.master_address(), 0}).address.port;
    roster_.choose_members(round_);
    if (cluster_.min_nodes < cluster_.max_nodes) {
      say(job_failure(fmt::format("starting the ranks: {} on {} of at most {} nodes", round_.size, round_.nodes,
                                  cluster_.max_nodes)));
    }
    roster_.start(round_);
    node_.start(round_);
    StoreServer store(std::move(listener), round_.size, /*supervised=*/true);  // after the fork, as it starts a thread
    return Supervisor(node_, roster_, store, round_.size).run();
  }

  // Returns the job's outcome, or nothing if another round follows.
  std::optional<Failure> conclude(const Supervisor::Outcome& outcome) {
    const Failure& result = outcome.result;
    const bool failed = !result.message.empty();
    if (node_.stop_signal() || (!failed && !outcome.disturbed)) return result;
    const bool left = roster_.release_leavers(result);
    if (outcome.disturbed && roster_.nodes() >= cluster_.min_nodes) {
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
    roster_.tell_members(Note::of(Note::Type::say, event));
  }

  Node& node_;
  const ClusterOptions& cluster_;
  Roster roster_;
  Round round_;
};

}  // namespace

Failure lead(Node& node, std::optional<Listener> listener) { return Leader(node, std::move(listener)).run(); }

}  // namespace braid
