#include "braid/cli/train.h"

#include "braid/braid.h"
#include "braid/cli/terminal.h"

namespace braid::cli {
namespace {

void train_rank(const Config& config, const World& world) {
  Progress progress(config.train.steps);
  EngineOptions options{.log = [&](std::string_view line) { progress.print(line); }};
  if (world.rank() == 0) options.on_step = [&](const StepMetrics& metrics) { progress.update(metrics); };
  Engine(config, world, options).train();
}

}  // namespace

int train(const std::string& file, const std::vector<std::string>& overrides) {
  if (const std::optional<World> world = World::from_environment()) {
    try {
      train_rank(load_config(file, overrides), *world);
      return 0;
    } catch (const std::exception& error) {
      if (world->report_failure(error)) print_error("braid", error.what());
      return exit_status(error);
    }
  }

  const Config config = load_config(file, overrides);
  const int ranks = Engine::check(config);
  if (ranks == 1) {
    train_rank(config, World());
    return 0;
  }
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe"), "train", "--", file};
  command.insert(command.end(), overrides.begin(), overrides.end());
  return launch({ranks, command, [](std::string_view line) { print_error("braid", line); }});
}

}  // namespace braid::cli
