#pragma once

#include <chrono>
#include <csignal>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <braid/core/log.h>

namespace braid {

/// Which CPUs a rank may use. Its home is the NUMA node of its GPU, and without GPUs the ranks are spread over the
/// nodes.
enum class Binding {
  none,
  node,          ///< Its home.
  socket,        ///< The socket of its home.
  exclusive,     ///< Cores of its home that no other rank has.
  core_complex,  ///< Cores of its home that share a last-level cache.
};

/// Some of the standard streams of each local rank.
struct StreamChoice {
  enum : std::uint8_t { output = 1, errors = 2 };

  int of_all = 0;
  std::map<int, int> of_rank;

  bool has(int local_rank, int stream) const {
    return ((of_rank.contains(local_rank) ? of_rank.at(local_rank) : of_all) & stream) != 0;
  }
};

/// Where the ranks' output goes. By default they write to the launcher's own streams.
struct OutputOptions {
  std::filesystem::path folder;  ///< For the files. If they need one and none is given, the system's temporary one.
  StreamChoice redirects;        ///< These go to files.
  StreamChoice tee;              ///< These go to files, and from there to the launcher's streams, line by line.
  std::set<int> shown;           ///< Unless it is empty, only these local ranks reach the launcher's streams.
  std::string prefix = "[${role_name}${local_rank}]:";  ///< Of the lines of `tee`. It may also hold ${rank}.
};

/// How the launchers of several nodes meet. One of them, the leader, listens at `host` and `port`.
struct ClusterOptions {
  int min_nodes = 1;
  int max_nodes = 1;  ///< With one, nothing below is used.
  std::string host = "127.0.0.1";
  int port = 29400;
  std::optional<bool> leads;     ///< If unset, the first launcher that can listen there does.
  std::optional<int> node_rank;  ///< Orders the nodes, which otherwise follow the leader as they came.
  std::string local_address;     ///< Where the others' ranks reach the leader's, if not where their launchers did.

  std::chrono::duration<double> join_timeout{600};  ///< To find the leader, or `min_nodes`.
  std::chrono::duration<double> last_call{30};      ///< To wait at the start for more than `min_nodes`.
  std::chrono::duration<double> node_timeout{15};   ///< The silence after which a node counts as lost.
};

struct LaunchOptions {
  int ranks = 1;                     ///< On this node.
  std::vector<std::string> command;  ///< The program, which is looked up in PATH, and its arguments.
  Log log;  ///< Gets a line if the job fails and no rank has shown why, and when it restarts or waits for nodes.

  /// These ask the job to stop, and are passed on to the ranks. SIGHUP does not count if it was ignored at the start.
  std::vector<int> signals{SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1};
  /// How long the ranks then have to exit. By default that is 30 s, which begin only once no rank is connected to the
  /// store: such ranks take a step and save, which may take any time, and the store notices if one of them freezes.
  std::optional<std::chrono::duration<double>> shutdown_timeout;

  int max_restarts = 0;
  std::string run_id;  ///< The same on all nodes. If it is empty, a job on one node draws one.
  std::string role = "default";
  int master_port = 0;  ///< For the program's own use. With 0, a free one.
  Binding binding = Binding::none;
  OutputOptions output;
  ClusterOptions cluster;
};

}  // namespace braid
