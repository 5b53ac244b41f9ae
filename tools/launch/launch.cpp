#include <braid/comm/launch.h>

#include <cstdlib>

#include <unistd.h>

#include "comm/store/store.h"
#include "core/check.h"
#include "tools/launch/node.h"

namespace braid {
namespace {

// Heartbeats come ten times a second, and a busy machine delays them.
constexpr Seconds least_node_timeout{1};

void check(const LaunchOptions& options) {
  const ClusterOptions& cluster = options.cluster;
  require<ConfigError>(options.ranks >= 1, "a job needs at least one rank, not {}", options.ranks);
  require<ConfigError>(options.max_restarts >= 0, "a job cannot restart {} times", options.max_restarts);
  require<ConfigError>(1 <= cluster.min_nodes && cluster.min_nodes <= cluster.max_nodes,
                       "a job cannot have from {} to {} nodes", cluster.min_nodes, cluster.max_nodes);
  require<ConfigError>(cluster.node_timeout >= least_node_timeout,
                       "a node must be allowed {:g} s of silence, not {:g} s: raise keep_alive_interval",
                       least_node_timeout.count(), cluster.node_timeout.count());
}

// The leader's address may be a service's or a router's, which passes connections on to it.
Listener listen_as_leader(const Node& node, StoreAddress address) {
  if (std::optional<Listener> listener = Listener::try_at(address)) return std::move(*listener);
  const std::string host = std::exchange(address.host, address.host.find(':') == std::string::npos ? "0.0.0.0" : "::");
  Listener listener = Listener::at(address);
  node.log(fmt::format("{} is not this machine, so the leader listens on all interfaces", host));
  return listener;
}

Failure lead_or_follow(Node& node) {
  const ClusterOptions& cluster = node.options().cluster;
  if (cluster.max_nodes == 1) return lead(node, std::nullopt);
  const StoreAddress address{cluster.host, cluster.port, node.options().run_id};
  if (cluster.leads) return *cluster.leads ? lead(node, listen_as_leader(node, address)) : follow(node, address);

  // A container's name may become known only after its start.
  std::optional<Listener> listener;
  const auto deadline = std::chrono::steady_clock::now() + cluster.join_timeout;
  for (bool first = true;; first = false) {
    try {
      listener = Listener::try_at(address);
      break;
    } catch (const CommError& error) {
      if (std::chrono::steady_clock::now() > deadline) throw;
      if (first) node.log(fmt::format("waiting for the endpoint: {}", error.what()));
    }
    node.sleep({});
    if (node.next_signal()) return ended_by(*node.stop_signal());
  }
  return listener ? lead(node, std::move(listener)) : follow(node, address);
}

int run_job(LaunchOptions options, const std::string& program, const Node::Body& body) {
  check(options);
  if (options.run_id.empty()) options.run_id = options.cluster.max_nodes == 1 ? random_id() : "none";
  Node node(options, program, body);
  const Failure outcome = lead_or_follow(node);
  node.report(outcome);
  while (node.next_signal()) continue;  // the job has ended already
  return outcome.status;
}

}  // namespace

// Braid's launcher sets torchrun's variables too, and its store's address beside them.
int status_after_stop() {
  return std::getenv("TORCHELASTIC_RUN_ID") != nullptr && std::getenv(store_variable) == nullptr ? 0 : stopped_status;
}

int launch(const LaunchOptions& options) {
  require<ConfigError>(!options.command.empty(), "there is no program to launch");
  const auto execute = [&](const Round& round, int rank) -> int {
    std::vector<std::string> words = options.command;
    std::vector<char*> arguments;
    arguments.reserve(words.size() + 1);
    for (std::string& word : words) {
      substitute(word, "local_rank", std::to_string(rank - round.first_rank));
      arguments.push_back(word.data());
    }
    arguments.push_back(nullptr);
    // These keep UCX from taking signals in a program that loads it without Braid.
    setenv("UCX_DEBUG_SIGNO", "0", /*replace=*/0);
    setenv("UCX_HANDLE_ERRORS", "none", /*replace=*/0);
    execvp(arguments[0], arguments.data());
    throw std::system_error(errno, std::generic_category());
  };
  return run_job(options, fmt::format("'{}'", options.command[0]), execute);
}

int run_as_rank(const std::function<int(World&)>& body, const Log& log) {
  World world;
  try {
    world = World::from_environment().value_or(world);
    return body(world);
  } catch (const std::exception& error) {
    if (world.report_failure(error) && log) log(error.what());
    return exit_status(error);
  }
}

int run_local_ranks(int ranks, const std::function<int(World&)>& body, const Log& log) {
  const auto run = [&](const Round& round, int rank) {
    std::shared_ptr<Store> store;
    try {
      store = std::make_shared<Store>(round.store, rank, round.size);
      World world(store);
      return body(world);
    } catch (const std::exception& error) {
      std::fflush(nullptr);  // the launcher does not wait for this rank
      if (store) store->report({rank, exit_status(error), error.what(), /*printed_by_rank=*/false});
      return exit_status(error);
    }
  };
  return run_job({.ranks = ranks, .log = log}, "a rank", run);
}

}  // namespace braid
