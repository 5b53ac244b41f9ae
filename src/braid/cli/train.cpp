#include "braid/cli/train.h"

#include <atomic>
#include <csignal>

#include "braid/cli/ranks.h"
#include "braid/cli/terminal.h"

namespace braid::cli {
namespace {

std::atomic<bool> stop_requested = false;

/// `alone` lets a second Ctrl-C end the process. A launcher does that itself, and its ranks may get the first twice.
void save_on_signals(bool alone) {
  for (const int signal : {SIGTERM, SIGUSR1, SIGINT, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (signal == SIGHUP && action.sa_handler == SIG_IGN) continue;  // as under nohup
    action.sa_handler = [](int) { stop_requested = true; };
    action.sa_flags = SA_RESTART | (alone && signal == SIGINT ? SA_RESETHAND : 0);
    sigaction(signal, &action, nullptr);
  }
}

/// Collective.
int64_t largest(int64_t own, const World& world) {
  for (const std::string& value : world.all_gather(std::to_string(own)))
    own = std::max<int64_t>(own, std::stoll(value));
  return own;
}

int train_rank(const Config& config, const World& world) {
  if (config.checkpoint.enabled) save_on_signals(/*alone=*/world.store() == nullptr);
  Progress progress;
  int64_t steps = 0;  // which train.epochs leaves open until the data is read
  EngineOptions options{.log = [&](std::string_view line) { progress.print(line); },
                        .should_stop = [] { return stop_requested.load(); }};
  int64_t peak_bytes = 0;  // of the fullest rank, which every step takes alike
  options.on_step = [&](StepMetrics metrics) {
    // Replicas that average must not wait for each other.
    if (peak_bytes == 0) peak_bytes = config.sync.averages() ? metrics.peak_bytes : largest(metrics.peak_bytes, world);
    metrics.peak_bytes = peak_bytes;
    if (world.rank() == 0) progress.update(metrics, steps);
  };
  options.on_data_progress = [&](const DataProgress& data) {
    if (stop_requested) throw Error("stopped by a signal while the data was being prepared");
    if (world.rank() == 0) progress.update(data);
  };
  {
    Engine engine(config, world, options);
    steps = engine.config().train.steps;
    if (engine.train() == RunStatus::done) return 0;
  }
  if (world.rank() == 0) progress.print("run the same command again to resume");
  return stopped_status;
}

}  // namespace

int train(const std::string& file, const std::vector<std::string>& overrides) {
  std::vector<std::string> arguments{"train", "--", file};
  arguments.insert(arguments.end(), overrides.begin(), overrides.end());
  const auto load = [&](bool /*launched*/) {
    Config config = load_config(file, overrides);
    require_training_data(config);
    return config;
  };
  return run_on_ranks(load, train_rank, arguments);
}

}  // namespace braid::cli
