#include "braid/cli/doctor.h"

#include <fmt/format.h>

#include "braid/braid.h"
#include "braid/cli/terminal.h"

namespace braid::cli {
namespace {

void print_failure(std::string_view reason) { print_line(fmt::format("\nFAILED: {}", reason)); }

int examine(const World& world, bool quick) {
  const std::vector<std::string> failures = run_doctor(world, {.speeds = !quick, .log = print_line});
  if (failures.empty()) {
    if (world.rank() == 0) print_line("\nAll is well.");
    return 0;
  }
  const std::string reason = fmt::format("wrong results from {}", fmt::join(failures, ", "));
  if (world.rank() == 0) print_failure(reason);
  world.barrier();  // the first rank to fail ends the job
  world.report_failure(DeviceError(reason));
  return 1;
}

}  // namespace

int doctor(bool quick) {
  const std::optional<World> world = World::from_environment();
  try {
    if (world) return examine(*world, quick);
    std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe"), "doctor"};
    if (quick) command.emplace_back("--quick");
    return launch({doctor_ranks(), command, print_failure});
  } catch (const std::exception& error) {
    if (!world || world->report_failure(error)) print_failure(error.what());
    return 1;
  }
}

}  // namespace braid::cli
