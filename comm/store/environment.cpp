#include "comm/store/environment.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <vector>

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <braid/comm/world.h>
#include <braid/core/host.h>
#include "comm/store/server.h"
#include "comm/store/store.h"
#include "core/check.h"

namespace braid {
namespace {

/// The port of a store that rank 0 hosts for several machines, if the default does not suit.
constexpr const char* port_variable = "BRAID_PORT";

// Below the ports that Linux gives to outgoing connections, and below PyTorch's 29400 and 29500.
constexpr int first_port = 20000;
constexpr int port_count = 9000;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_set(const char* name) { return !variable(name).empty(); }

// Names all that are missing at once. `reason` says why they are expected.
void require_variables(std::string_view reason, std::vector<const char*> names) {
  std::erase_if(names, is_set);
  require<ConfigError>(names.empty(), "{}, so {} must be set too", reason, fmt::join(names, ", "));
}

int integer(const char* name) {
  const std::string text = variable(name);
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
  const std::string list = variable("SLURM_STEP_TASKS_PER_NODE");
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
RankEnvironment hosted_by_rank_zero(RankEnvironment rank_env, const std::string& job, std::string host, int port = 0) {
  require<ConfigError>(0 <= rank_env.rank && rank_env.rank < rank_env.size, "there is no rank {} in a job of {} ranks",
                       rank_env.rank, rank_env.size);
  const size_t hash = std::hash<std::string>()(job);
  if (rank_env.local_size == rank_env.size) {
    rank_env.store = {fmt::format("@braid-{}-{:016x}", getuid(), hash), 0, job};
    return rank_env;
  }
  if (is_set("MASTER_ADDR")) host = variable("MASTER_ADDR");
  require<ConfigError>(!host.empty(),
                       "the job has several nodes: set MASTER_ADDR to the host of rank 0 on all of them");
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (is_set(port_variable)) port = port_in(port_variable);
  rank_env.store = {host, port != 0 ? port : first_port + static_cast<int>(hash % port_count), job};
  return rank_env;
}

RankEnvironment torchrun_ranks() {
  return {integer("RANK"), integer("WORLD_SIZE"), integer("LOCAL_RANK"), integer("LOCAL_WORLD_SIZE")};
}

RankEnvironment under_braidrun() {
  require_variables(fmt::format("{} makes this process a rank of braidrun's job", store_variable),
                    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"});
  RankEnvironment rank_env = torchrun_ranks();
  rank_env.store = StoreAddress::parse(variable(store_variable));
  rank_env.supervised = true;
  return rank_env;
}

// The port tells two jobs apart whose id is "none". The count of restarts is no part of the name, since each node
// keeps its own, and nor is the host, which each may spell differently.
RankEnvironment under_torchrun() {
  std::vector names{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT"};
  if (variable("LOCAL_WORLD_SIZE") != variable("WORLD_SIZE")) names.push_back("MASTER_ADDR");
  require_variables("some of torchrun's variables are set, which makes this process one rank of a job", names);
  const RankEnvironment rank_env = torchrun_ranks();
  const int port = port_in("MASTER_PORT");
  const bool port_is_taken = variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  return hosted_by_rank_zero(rank_env, fmt::format("torchrun {} {}", variable("TORCHELASTIC_RUN_ID"), port), "",
                             port_is_taken ? 0 : port);
}

RankEnvironment under_open_mpi() {
  require_variables(
      "OMPI_COMM_WORLD_RANK makes this process a rank of Open MPI's job",
      {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"});
  return hosted_by_rank_zero(
      {integer("OMPI_COMM_WORLD_RANK"), integer("OMPI_COMM_WORLD_SIZE"), integer("OMPI_COMM_WORLD_LOCAL_RANK"),
       integer("OMPI_COMM_WORLD_LOCAL_SIZE")},
      fmt::format("mpirun {} {}", variable("PMIX_NAMESPACE"), variable("OMPI_MCA_orte_precondition_transports")),
      first_host_of_mpirun());
}

// Hydra starts a node's ranks from one process, and leaves each a socket to it.
pid_t hydra_proxy() try {
  return peer_credentials(Descriptor(fcntl(integer("PMI_FD"), F_DUPFD_CLOEXEC, 0), "use it")).pid;
} catch (const CommError& error) {
  fail<ConfigError>("PMI_FD should be a socket to mpiexec, which a wrapper must pass on: {}", error.what());
}

// Hydra is the mpiexec of MPICH and Intel MPI. It tells neither the job's name nor rank 0's host except over PMI, and
// that conversation can be had only once, so it is left to a program that also uses MPI.
RankEnvironment under_hydra() {
  require_variables("MPI_LOCALNRANKS makes this process a rank of MPICH's or Intel's mpiexec (without -pmi-port)",
                    {"PMI_RANK", "PMI_SIZE", "PMI_FD", "MPI_LOCALRANKID"});
  const RankEnvironment rank_env{integer("PMI_RANK"), integer("PMI_SIZE"), integer("MPI_LOCALRANKID"),
                                 integer("MPI_LOCALNRANKS")};
  if (rank_env.local_size == rank_env.size)
    return hosted_by_rank_zero(rank_env, fmt::format("mpiexec {}", hydra_proxy()), "");
  require_variables("MPICH's or Intel's mpiexec has started several nodes, and does not say where rank 0 can listen",
                    {"MASTER_ADDR", "MASTER_PORT"});
  const int port = port_in("MASTER_PORT");
  return hosted_by_rank_zero(rank_env, fmt::format("mpiexec port {}", port), "", port);
}

RankEnvironment under_srun() {
  require_variables(
      "SLURM_STEP_NUM_TASKS makes this process a rank of srun's job",
      {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_STEP_TASKS_PER_NODE"});
  return hosted_by_rank_zero(
      {integer("SLURM_PROCID"), integer("SLURM_STEP_NUM_TASKS"), integer("SLURM_LOCALID"), tasks_on_this_node()},
      fmt::format("srun {}.{} {}", variable("SLURM_JOB_ID"), variable("SLURM_STEP_ID"),
                  variable("SLURM_RESTART_COUNT")),
      first_host(variable("SLURM_STEP_NODELIST")));
}

// Whether a shell from `srun --pty` or salloc has started this process. The variable alone does not tell: the step's
// other tasks have it too, and so do those of an srun that is typed into that shell. None of them has the terminal.
bool below_slurms_shell() {
  if (!is_set("SLURM_PTY_PORT") || variable("SLURM_TASK_PID") == std::to_string(getpid())) return false;
  const int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (terminal >= 0) close(terminal);
  return terminal >= 0;
}

// Scripts set WORLD_SIZE or RANK alone for purposes of their own, so it takes two variables to tell.
bool has_part_of_torchrun() {
  if (!is_set("WORLD_SIZE")) return is_set("RANK") && (is_set("LOCAL_RANK") || is_set("LOCAL_WORLD_SIZE"));
  return (is_set("RANK") || is_set("LOCAL_RANK") || is_set("NODE_RANK")) && counts_several("WORLD_SIZE");
}

/// A launcher whose variables do not tell its processes how to meet.
struct ForeignLauncher {
  const char* name;
  const char* rank;
  const char* size = nullptr;  ///< If it has such a variable.
};

// Most of them set the last two's variables as well, and the first that matches counts.
constexpr std::array foreign_launchers{
    ForeignLauncher{"Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
    ForeignLauncher{"MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    ForeignLauncher{"jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
    ForeignLauncher{"horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE"},
    ForeignLauncher{"Cray's PALS", "PALS_RANKID", "PMI_SIZE"},
    ForeignLauncher{"Cray's aprun", "ALPS_APP_PE"},
    ForeignLauncher{"a PMI launcher", "PMI_RANK", "PMI_SIZE"},
    ForeignLauncher{"a PMIx launcher", "PMIX_RANK"},
};

void refuse_foreign_launcher() {
  const auto launcher = std::ranges::find_if(foreign_launchers, is_set, &ForeignLauncher::rank);
  if (launcher == foreign_launchers.end()) return;
  require<ConfigError>(launcher->size != nullptr && variable(launcher->size) == "1",
                       "{} has started this process ({} is set), and its copies would each run alone: have it start "
                       "one braidrun on each node, or set RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR "
                       "and MASTER_PORT for each copy",
                       launcher->name, launcher->rank);
}

/// Rank 0's connection together with the server, which stays until the other ranks are done with it.
class HostedStore {
 public:
  explicit HostedStore(const RankEnvironment& rank_env)
      : server_(listen(rank_env.store), rank_env.size),
        store_(std::in_place, rank_env.store, rank_env.rank, rank_env.size) {}
  HostedStore(const HostedStore&) = delete;
  HostedStore& operator=(const HostedStore&) = delete;
  ~HostedStore() {
    const Seconds timeout = store_->timeout();
    store_.reset();
    server_.wait_for_ranks(timeout);
  }

  Store* store() { return &*store_; }

 private:
  static Listener listen(const StoreAddress& address) try {
    return Listener::at(address);
  } catch (const CommError& error) {
    fail<CommError>("rank 0 on {} is to host the job's store, but {}. {}", host_name(), error.what(),
                    address.is_local() ? "Another job with this id may be running, or another user has taken the name"
                                       : fmt::format("MASTER_ADDR names its host, and {} its port", port_variable));
  }

  StoreServer server_;
  std::optional<Store> store_;
};

std::shared_ptr<Store> host_store(const RankEnvironment& rank_env) {
  const auto host = std::make_shared<HostedStore>(rank_env);
  return {host, host->store()};
}

// Rank 0 may be yet to start, or still be in the job's previous program, whose store turns this rank away.
std::shared_ptr<Store> join_store(const RankEnvironment& rank_env) {
  for (Stopwatch wait;; std::this_thread::sleep_for(heartbeat_period)) {
    try {
      return std::make_shared<Store>(rank_env.store, rank_env.rank, rank_env.size, default_timeout);
    } catch (const Store::Rejected&) {
      if (wait.elapsed() > default_timeout) throw;
    } catch (const CommError& error) {
      fail<CommError>("rank {} on {} cannot join the store that rank 0 hosts: {}", rank_env.rank, host_name(),
                      error.what());
    }
  }
}

}  // namespace

// A launcher passes on the variables of those around it, as when srun starts one torchrun on each node.
std::optional<RankEnvironment> read_rank_environment() {
  const auto unless_alone = [](const char* size, RankEnvironment (*read)()) {
    return is_set(size) && !counts_several(size) ? std::nullopt : std::optional(read());
  };
  if (is_set(store_variable)) return under_braidrun();
  if (is_set("RANK") && is_set("LOCAL_WORLD_SIZE")) return unless_alone("WORLD_SIZE", under_torchrun);
  if (is_set("OMPI_COMM_WORLD_RANK")) return unless_alone("OMPI_COMM_WORLD_SIZE", under_open_mpi);
  if (is_set("MPI_LOCALNRANKS")) return unless_alone("PMI_SIZE", under_hydra);
  // A batch script has a task's number, but is in no step.
  const bool in_step = is_set("SLURM_STEP_NUM_TASKS");
  if (in_step && counts_several("SLURM_STEP_NUM_TASKS") && !below_slurms_shell()) return under_srun();
  // The rest are errors, or each process would train alone. Slurm's MPI plug-ins set other launchers' variables.
  if (has_part_of_torchrun()) return under_torchrun();
  if (!in_step) refuse_foreign_launcher();
  return std::nullopt;
}

// This is apart from the rest of World, since it alone needs the server.
std::optional<World> World::from_environment() {
  const std::optional<RankEnvironment> rank_env = read_rank_environment();
  if (!rank_env) return std::nullopt;
  std::shared_ptr<Store> store = rank_env->supervised
                                     ? std::make_shared<Store>(rank_env->store, rank_env->rank, rank_env->size)
                                 : rank_env->rank == 0 ? host_store(*rank_env)
                                                       : join_store(*rank_env);
  return World(std::move(store), rank_env->local_rank, rank_env->local_size);
}

}  // namespace braid
