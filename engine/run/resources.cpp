#include "engine/run/resources.h"

#include <map>
#include <numeric>
#include <sstream>

#include <braid/core/host.h>
#include <braid/core/text.h>
#include "core/check.h"
#include "engine/checkpoint/history.h"
#include "engine/telemetry/run_lock.h"
#include "io/file.h"

namespace braid {

std::string host_memory_shortage(const World& world, int64_t bytes) {
  struct Machine {
    int64_t needed = 0;
    int64_t available = 0;
  };
  const int64_t available = available_memory().value_or(std::numeric_limits<int64_t>::max());
  std::map<std::string, Machine> machines;
  for (const std::string& line :
       world.all_gather("checking memory", fmt::format("{} {} {}", bytes, available, host_name()))) {
    Machine rank;
    std::string host;
    std::istringstream(line) >> rank.needed >> rank.available >> host;
    Machine& machine = machines[host];
    machine = {machine.needed + rank.needed, std::max(machine.available, rank.available)};
  }
  for (const auto& [host, machine] : machines) {
    if (machine.needed <= machine.available) continue;
    return fmt::format("the ranks on {} need {} of its memory, and {} are free", host, format_bytes(machine.needed),
                       format_bytes(machine.available));
  }
  return "";
}

void require_shared_output(const Config& config, const World& world, const std::string& token) {
  if (world.local_rank() == 0) {
    require<ConfigError>(RunLock::shows(config.output, token),
                         "{}: rank {} on {} does not see the {} of rank 0. Put it on a file system that all machines "
                         "share, or set checkpoint.enabled: false.",
                         config.locate("output"), world.rank(), host_name(), config.output.string());
    require_writable(config.output, config.locate("output"));
  }
  world.barrier();
}

// Those that come with time are unknown, so this is the least that the run will need.
void require_disk_space(const Config& config, int64_t step, int64_t bytes) {
  const CheckpointConfig& policy = config.checkpoint;
  const int64_t last = config.train.steps;
  if (step >= last) return;
  const auto multiples = [&](std::optional<int64_t> period) {
    return period ? (last - 1) / *period - step / *period : 0;
  };
  // An old one goes only once the new one is complete.
  const int64_t rotating = std::max<int64_t>(1, policy.keep + 1 - std::ssize(removable_checkpoints(config.output)));
  const auto both =
      policy.every && policy.keep_every ? std::optional(std::lcm(*policy.every, *policy.keep_every)) : std::nullopt;
  const int64_t count =
      multiples(policy.keep_every) + std::min(rotating, multiples(policy.every) - multiples(both) + 1);

  std::error_code unknown;
  const auto available = static_cast<int64_t>(std::filesystem::space(config.output, unknown).available);
  require<ConfigError>(unknown || available / bytes >= count,
                       "{}: {} has {} free, but the run needs room for {} more checkpoint{} of {}. Make room, set "
                       "another output, or keep fewer with checkpoint.keep and checkpoint.keep_every.",
                       config.locate("output"), config.output.string(), format_bytes(available), count,
                       count == 1 ? "" : "s", format_bytes(bytes));
}

}  // namespace braid
