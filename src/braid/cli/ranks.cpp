#include "braid/cli/ranks.h"

#include "braid/cli/terminal.h"

namespace braid::cli {

int run_on_ranks(const std::function<Config(bool launched)>& load, const RankBody& body,
                 const std::vector<std::string>& arguments) {
  if (const std::optional<World> world = World::from_environment()) {
    try {
      return body(load(true), *world);
    } catch (const std::exception& error) {
      if (world->report_failure(error)) print_error("braid", error.what());
      return exit_status(error);
    }
  }

  const Config config = load(false);
  const int ranks = Engine::check(config, Progress(stderr).data_callback());
  if (ranks == 1) return body(config, World());
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe")};
  command.insert(command.end(), arguments.begin(), arguments.end());
  LaunchOptions options{ranks, command, [](std::string_view line) { print_error("braid", line); }};
  options.shutdown_timeout = std::chrono::hours(24);  // a step and a save take what they take, and have deadlines
  return launch(options);
}

}  // namespace braid::cli
