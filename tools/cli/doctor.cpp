#include <cstring>
#include <fstream>

#include <fmt/ranges.h>
#include <unistd.h>

#include <braid/braid.h>
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace braid::cli {
namespace {

void print_failure(std::string_view reason) { print_line(fmt::format("\nFAILED: {}", reason)); }

// Before anything is measured, so that a bad path costs no time.
void require_new_file(const std::filesystem::path& file) {
  std::error_code unknown;
  if (exists(symlink_status(file, unknown))) {
    throw ConfigError(
        fmt::format("--write-cluster: {} exists already. Remove it, or give another name.", file.string()));
  }
  if (access(absolute(file).parent_path().c_str(), W_OK | X_OK) != 0) {
    throw ConfigError(fmt::format("--write-cluster: cannot create {}: {}", file.string(), std::strerror(errno)));
  }
}

void write_cluster(const World& world, const std::string& file) {
  const Cluster cluster = measure_cluster(world);
  if (world.rank() != 0) return;
  std::ofstream stream(file);
  stream << "# Written by braid doctor. Its manual says which of these figures it has measured.\n" << to_yaml(cluster);
  stream.close();
  if (!stream) {  // a part of the file might load, with defaults for the rest
    const std::string reason = std::strerror(errno);
    unlink(file.c_str());
    throw Error(fmt::format("cannot write {}: {}", file, reason));
  }
  print_line(fmt::format("\nwrote {}", file));
}

int examine(const World& world, bool quick, const std::string& cluster_file) {
  if (world.rank() == 0 && !cluster_file.empty()) require_new_file(cluster_file);
  const std::vector<std::string> failures = run_doctor(world, {.speeds = !quick, .log = print_line});
  if (failures.empty()) {
    if (!cluster_file.empty()) write_cluster(world, cluster_file);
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

int doctor(bool quick, const std::string& cluster_file) {
  const std::optional<World> world = World::from_environment();
  if (!world && !cluster_file.empty()) require_new_file(cluster_file);
  try {
    if (world) return examine(*world, quick, cluster_file);
    std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe"), "doctor"};
    if (quick) command.emplace_back("--quick");
    if (!cluster_file.empty()) command.push_back("--write-cluster=" + cluster_file);
    return launch({doctor_ranks(), command, print_failure});
  } catch (const std::exception& error) {
    if (!world || world->report_failure(error)) print_failure(error.what());
    return 1;
  }
}

}  // namespace braid::cli
