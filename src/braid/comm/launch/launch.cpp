#include "braid/comm/launch.h"

#include <cstdlib>

#include <unistd.h>

#include "braid/comm/launch/supervisor.h"
#include "braid/comm/store/store.h"
#include "braid/core/check.h"

namespace braid {
namespace {

struct Job {
  int ranks;
  StoreAddress store;
  int master_port;  // free, for the program's own use
};

// torchrun's variables for one machine, and the store's address.
void set_variables(const Job& job, int rank) {
  const auto set = [](const char* name, const auto& value) { setenv(name, fmt::format("{}", value).c_str(), 1); };
  for (const char* name : {"RANK", "LOCAL_RANK", "ROLE_RANK"}) set(name, rank);
  for (const char* name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"}) set(name, job.ranks);
  set("GROUP_RANK", 0);
  set("GROUP_WORLD_SIZE", 1);
  set("ROLE_NAME", "default");
  set("MASTER_ADDR", job.store.host);
  set("MASTER_PORT", job.master_port);
  set("TORCHELASTIC_RESTART_COUNT", 0);
  set("TORCHELASTIC_MAX_RESTARTS", 0);
  set("TORCHELASTIC_RUN_ID", job.store.job);
  set("TORCHELASTIC_USE_AGENT_STORE", "False");
  set(store_variable, job.store.text());
  if (job.ranks > 1) setenv("OMP_NUM_THREADS", "1", /*replace=*/0);
}

sigset_t stopping_signals(const std::vector<int>& numbers) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : numbers) sigaddset(&signals, number);
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler == SIG_IGN) sigdelset(&signals, SIGHUP);  // nohup is respected
  return signals;
}

int run_job(const std::string& program, const LaunchOptions& options,
            const std::function<int(const Job&, int rank)>& body) {
  const int ranks = options.ranks;
  require<ConfigError>(ranks >= 1, "a job needs at least one rank, not {}", ranks);
  Listener listener = Listener::on_loopback();
  const Job job{ranks, listener.address, Listener::on_loopback().address.port};
  SignalQueue signals(stopping_signals(options.signals));
  Keeper keeper(ranks, [&](int rank) {
    listener.socket.close();
    reclaim_signals();
    signals.release();
    set_variables(job, rank);
    return body(job, rank);
  });
  StoreServer store(std::move(listener), ranks, /*supervised=*/true);  // after the fork, as it starts a thread

  const Supervisor::Outcome outcome = Supervisor(program, options, keeper, store, signals).run();
  keeper.kill_all();
  while (signals.next()) continue;  // the job has ended already
  if (options.log && !outcome.message.empty()) options.log(outcome.message);
  return outcome.status;
}

}  // namespace

int launch(const LaunchOptions& options) {
  require<ConfigError>(!options.command.empty(), "there is no program to launch");
  std::vector<std::string> words = options.command;
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const auto execute = [&](const Job&, int) -> int {
    // These keep UCX from taking signals in a program that does not call reclaim_signals().
    setenv("UCX_DEBUG_SIGNO", "0", /*replace=*/0);
    setenv("UCX_HANDLE_ERRORS", "none", /*replace=*/0);
    execvp(arguments[0], arguments.data());
    throw std::system_error(errno, std::generic_category());
  };
  return run_job(fmt::format("'{}'", words[0]), options, execute);
}

int run_local_ranks(int ranks, const std::function<int(World&)>& body, const Log& log) {
  const auto run = [&](const Job& job, int rank) {
    std::shared_ptr<Store> store;
    try {
      store = std::make_shared<Store>(job.store, rank, job.ranks);
      World world(store);
      return body(world);
    } catch (const std::exception& error) {
      std::fflush(nullptr);  // the launcher does not wait for this rank
      if (store) store->report({rank, exit_status(error), error.what(), /*printed_by_rank=*/false});
      return exit_status(error);
    }
  };
  return run_job("a rank", {.ranks = ranks, .log = log}, run);
}

}  // namespace braid
