#include "braid/comm/store/environment.h"

#include <charconv>
#include <cstdlib>

#include <unistd.h>

#include "braid/core/check.h"

namespace braid {
namespace {

// Below the ports that Linux gives to outgoing connections, and below PyTorch's 29400 and 29500.
constexpr int first_port = 20000;
constexpr int port_count = 9000;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_set(const char* name) { return !variable(name).empty(); }

std::string required(const char* name) {
  require<ConfigError>(is_set(name),
                       "a launcher's variables are set, but {} is not: start the program with braidrun, torchrun, "
                       "mpirun or srun, or unset RANK and {}",
                       name, store_variable);
  return variable(name);
}

int integer(const char* name) {
  const std::string text = required(name);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require<ConfigError>(error == std::errc() && end == text.data() + text.size(),
                       "the variable {} is '{}', which is not an integer", name, text);
  return number;
}

int port_in(const char* name) {
  const int port = integer(name);
  require<ConfigError>(1 <= port && port <= UINT16_MAX, "the variable {} is {}, which is not a port", name, port);
  return port;
}

bool counts_several(const char* name) { return is_set(name) && integer(name) > 1; }

// Slurm writes a list such as "rack[1-2]node[07,09-12],login".
std::string first_host(std::string_view list) {
  std::string host;
  for (size_t index = 0; index < list.size() && list[index] != ','; ++index) {
    if (list[index] != '[') {
      host += list[index];
      continue;
    }
    host += list.substr(index + 1, list.find_first_of(",-]", index) - index - 1);
    index = std::min(list.find(']', index), list.size());
  }
  return host;
}

// Slurm writes "4(x3),2" for three nodes of four tasks and one of two.
int tasks_on_this_node() {
  const std::string list = required("SLURM_STEP_TASKS_PER_NODE");
  const char* const end = list.data() + list.size();
  int64_t node = integer("SLURM_NODEID");
  for (const char* next = list.data(); next < end && node >= 0; ++next) {
    int tasks = 0;
    int nodes = 1;
    next = std::from_chars(next, end, tasks).ptr;
    if (std::string_view(next, end).starts_with("(x")) {
      next = std::from_chars(next + 2, end, nodes).ptr;
      if (next == end || *next != ')') break;
      ++next;
    }
    if (tasks < 1 || nodes < 1) break;
    if (node < nodes) return tasks;
    node -= nodes;
  }
  fail<ConfigError>("SLURM_STEP_TASKS_PER_NODE is '{}', which has no count for node {}", list,
                    variable("SLURM_NODEID"));
}

// Open MPI does not say where rank 0 is. By default that is the allocation's first node, or else mpirun's own, whose
// addresses Open MPI 4 gives as "id;tcp://10.0.0.1,10.1.0.1:port".
std::string first_host_of_mpirun() {
  if (is_set("SLURM_JOB_NODELIST")) return first_host(variable("SLURM_JOB_NODELIST"));
  const std::string contact = variable("OMPI_MCA_orte_hnp_uri");
  constexpr std::string_view scheme = "tcp://";
  const size_t found = contact.find(scheme);
  if (found == contact.npos) return "";
  const size_t start = found + scheme.size();
  return contact.substr(start, contact.find_first_of(",:", start) - start);
}

// The ranks cannot yet talk, so each derives the address from the job's name. `port` is 0 if the launcher offers none.
Post hosted_by_rank_zero(Post post, const std::string& job, std::string host, int port = 0) {
  require<ConfigError>(0 <= post.rank && post.rank < post.size, "there is no rank {} in a job of {} ranks", post.rank,
                       post.size);
  const size_t hash = std::hash<std::string>()(job);
  if (post.local_size == post.size) {
    post.store = {fmt::format("@braid-{}-{:016x}", getuid(), hash), 0, job};
    return post;
  }
  if (is_set("MASTER_ADDR")) host = variable("MASTER_ADDR");
  require<ConfigError>(!host.empty(),
                       "the job has several nodes: set MASTER_ADDR to the host of rank 0 on all of them");
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (is_set(port_variable)) port = port_in(port_variable);
  post.store = {host, port != 0 ? port : first_port + static_cast<int>(hash % port_count), job};
  return post;
}

Post torchrun_ranks() {
  return {integer("RANK"), integer("WORLD_SIZE"), integer("LOCAL_RANK"), integer("LOCAL_WORLD_SIZE")};
}

Post under_braidrun() {
  Post post = torchrun_ranks();
  post.store = StoreAddress::parse(variable(store_variable));
  post.supervised = true;
  return post;
}

// The port tells two jobs apart whose id is "none". The count of restarts is no part of the name, since each node
// keeps its own, and nor is the host, which each may spell differently.
Post under_torchrun() {
  const Post post = torchrun_ranks();
  const int port = port_in("MASTER_PORT");
  const bool port_is_taken = variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  return hosted_by_rank_zero(post, fmt::format("torchrun {} {}", variable("TORCHELASTIC_RUN_ID"), port), "",
                             port_is_taken ? 0 : port);
}

Post under_mpirun() {
  return hosted_by_rank_zero(
      {integer("OMPI_COMM_WORLD_RANK"), integer("OMPI_COMM_WORLD_SIZE"), integer("OMPI_COMM_WORLD_LOCAL_RANK"),
       integer("OMPI_COMM_WORLD_LOCAL_SIZE")},
      fmt::format("mpirun {} {}", required("PMIX_NAMESPACE"), variable("OMPI_MCA_orte_precondition_transports")),
      first_host_of_mpirun());
}

Post under_srun() {
  return hosted_by_rank_zero(
      {integer("SLURM_PROCID"), integer("SLURM_STEP_NUM_TASKS"), integer("SLURM_LOCALID"), tasks_on_this_node()},
      fmt::format("srun {}.{} {}", required("SLURM_JOB_ID"), required("SLURM_STEP_ID"),
                  variable("SLURM_RESTART_COUNT")),
      first_host(variable("SLURM_STEP_NODELIST")));
}

}  // namespace

// A launcher passes on the variables of those around it, as when srun starts one torchrun on each node.
std::optional<Post> find_post() {
  const auto if_several = [](const char* size, Post (*read)()) {
    return counts_several(size) ? std::optional(read()) : std::nullopt;
  };
  if (is_set(store_variable)) return under_braidrun();
  if (is_set("RANK") && is_set("LOCAL_WORLD_SIZE")) return if_several("WORLD_SIZE", under_torchrun);
  if (is_set("OMPI_COMM_WORLD_RANK")) return if_several("OMPI_COMM_WORLD_SIZE", under_mpirun);
  // A batch script has a task's number but is in no step, and `srun --pty` starts only its first task.
  if (is_set("SLURM_STEP_NUM_TASKS") && !is_set("SLURM_PTY_PORT"))
    return if_several("SLURM_STEP_NUM_TASKS", under_srun);
  // Half of torchrun's variables are an error, or each process would train alone and write to the same folder.
  return is_set("RANK") ? if_several("WORLD_SIZE", under_torchrun) : std::nullopt;
}

}  // namespace braid
