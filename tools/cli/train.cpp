#include <atomic>
#include <csignal>

#include <fmt/core.h>

#include "config/spelling.h"
#include "tools/cli/commands.h"
#include "tools/cli/settings.h"
#include "tools/cli/terminal.h"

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

std::string closing_line(const Config& config, const std::optional<StepMetrics>& last,
                         const std::optional<BestCheckpoint>& best) {
  std::string line = fmt::format("done after {}", counted(config.train.steps, "step"));
  if (last) line += fmt::format(", with a loss of {:.4f}", last->loss);
  if (last && last->val_loss) line += fmt::format(" and {:.4f} on validation", *last->val_loss);
  if (!config.checkpoint.enabled) return line + ". Nothing was saved, since checkpoint.enabled is false.";
  const std::string run = (config.output / "").parent_path();
  line += fmt::format(". Next: braid export {} {}", settings::shell_word(run), settings::shell_word(run + "-model"));
  if (!best || best->step == config.train.steps) return line;
  return fmt::format("{}\nStep {} was better on validation. To take that one: braid export {} {}", line, best->step,
                     settings::shell_word(best->folder), settings::shell_word(run + "-best"));
}

int train_rank(const Config& config, const World& world) {
  if (config.checkpoint.enabled) save_on_signals(/*alone=*/world.store() == nullptr);
  Progress progress;
  int64_t steps = 0;  // which train.epochs leaves open until the data is read
  EngineOptions options{.log = [&](std::string_view line) { progress.print(line); },
                        .should_stop = [] { return stop_requested.load(); }};
  int64_t peak_bytes = 0;  // of the fullest rank, which every step takes alike
  std::optional<StepMetrics> last;
  options.on_step = [&](StepMetrics metrics) {
    last = metrics;
    // Replicas that average must not wait for each other.
    if (peak_bytes == 0) peak_bytes = config.sync.averages() ? metrics.peak_bytes : largest(metrics.peak_bytes, world);
    metrics.peak_bytes = peak_bytes;
    if (world.rank() == 0) progress.update(metrics, steps);
  };
  options.on_data_progress = [&](const DataProgress& data) {
    if (stop_requested) throw Error("stopped by a signal while the data was being prepared");
    if (world.rank() == 0) progress.update(data);
  };
  std::optional<std::string> result;
  {
    Engine engine(config, world, options);
    steps = engine.config().train.steps;
    if (engine.train() == RunStatus::done) result = closing_line(engine.config(), last, engine.best_checkpoint());
  }
  if (world.rank() == 0) progress.print(result.value_or("run the same command again to resume"));
  return result ? 0 : status_after_stop();
}

}  // namespace

int train(const std::vector<std::string>& words) {
  std::vector<std::string> arguments{"train", "--"};
  arguments.insert(arguments.end(), words.begin(), words.end());
  const auto load = [&](bool /*launched*/) {
    Config config = Settings(words).load();
    require_training_data(config);
    return config;
  };
  return run_on_ranks(load, train_rank, arguments);
}

}  // namespace braid::cli
