#include "tools/launch/binding.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>

#include <sched.h>
#include <unistd.h>

#include "comm/descriptor.h"
#include "core/check.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

Cpus intersection(const Cpus& left, const Cpus& right) {
  Cpus both;
  std::ranges::set_intersection(left, right, std::inserter(both, both.end()));
  return both;
}

std::set<fs::path> entries(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

// The kernel writes such as "0-3,8".
Cpus read_cpus(const fs::path& file) {
  Cpus cpus;
  std::ifstream list(file);
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int cpu = first; cpu <= last; ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

std::vector<Cpus> read_groups(const fs::path& folder, const fs::path& file, const Cpus& allowed) {
  std::set<Cpus> groups;
  for (const fs::path& entry : entries(folder)) groups.insert(intersection(read_cpus(entry / file), allowed));
  groups.erase(Cpus{});
  if (groups.empty()) return {allowed};
  return {groups.begin(), groups.end()};
}

struct Gpu {
  std::string bus;
  std::string uuid;
};

// The driver's files need no CUDA. They are named by bus address, which is also CUDA's order among equal GPUs.
std::vector<Gpu> usable_gpus(const fs::path& root) {
  std::vector<Gpu> gpus;
  for (const fs::path& entry : entries(root / "proc/driver/nvidia/gpus")) {
    Gpu gpu{entry.filename()};
    std::string minor;
    std::ifstream information(entry / "information");
    for (std::string word; information >> word;) {
      if (word == "UUID:") information >> gpu.uuid;
      if (word == "Minor:") information >> minor;
    }
    // A container or a scheduler may offer only some.
    if (access((root / ("dev/nvidia" + minor)).c_str(), R_OK) == 0) gpus.push_back(gpu);
  }
  return gpus;
}

// As in CUDA, the list ends at the first entry that names no GPU.
std::vector<Gpu> visible_gpus(const std::vector<Gpu>& usable) {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  if (variable == nullptr) return usable;
  std::vector<Gpu> visible;
  std::istringstream list(variable);
  for (std::string name; std::getline(list, name, ',');) {
    const auto gpu = std::ranges::find_if(usable, [&](const Gpu& candidate) {
      return name == std::to_string(&candidate - usable.data()) ||
             (name.starts_with("GPU-") && candidate.uuid.starts_with(name));
    });
    if (gpu == usable.end()) break;
    visible.push_back(*gpu);
  }
  return visible;
}

// The CPUs beside a rank's GPU. Without GPUs, neighbouring ranks share a NUMA node, as they talk the most.
Cpus home_of(int rank, int ranks, const Topology& topology) {
  if (!topology.near_gpus.empty()) return topology.near_gpus[rank % topology.near_gpus.size()];
  return topology.numa_nodes[rank * topology.numa_nodes.size() / ranks];
}

std::vector<Cpus> touching(std::vector<Cpus> groups, const Cpus& home) {
  std::erase_if(groups, [&](const Cpus& group) { return intersection(group, home).empty(); });
  return groups;
}

Cpus united(const std::vector<Cpus>& groups) {
  Cpus all;
  for (const Cpus& group : groups) all.insert(group.begin(), group.end());
  return all;
}

// The rank is number `place` of the `sharers` that have this home.
Cpus choose(Binding binding, const Topology& topology, const Cpus& home, int64_t place, int64_t sharers) {
  switch (binding) {
    case Binding::socket:
      return united(touching(topology.sockets, home));
    case Binding::core_complex: {
      const std::vector<Cpus> caches = touching(topology.caches, home);
      return intersection(caches[place % caches.size()], home);
    }
    case Binding::exclusive: {
      const std::vector<Cpus> cores = touching(topology.cores, home);
      const int64_t count = std::ssize(cores);
      require<ConfigError>(count >= sharers,
                           "--numa-binding exclusive needs a core for each rank, but {} ranks share a NUMA node "
                           "with {}: start fewer, or bind them to the node",
                           sharers, count);
      return united({cores.begin() + place * count / sharers, cores.begin() + (place + 1) * count / sharers});
    }
    default:
      return home;
  }
}

}  // namespace

Topology Topology::of_this_machine() {
  cpu_set_t mask;
  check_system(sched_getaffinity(0, sizeof mask, &mask), "read this process's CPUs");
  Cpus allowed;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) allowed.insert(cpu);
  }
  return read("/", allowed);
}

Topology Topology::read(const fs::path& root, const Cpus& allowed) {
  const fs::path system = root / "sys/devices/system";
  Topology topology{.numa_nodes = read_groups(system / "node", "cpulist", allowed),
                    .sockets = read_groups(system / "cpu", "topology/core_siblings_list", allowed),
                    .caches = read_groups(system / "cpu", "cache/index3/shared_cpu_list", allowed),
                    .cores = read_groups(system / "cpu", "topology/thread_siblings_list", allowed)};
  for (const Gpu& gpu : visible_gpus(usable_gpus(root))) {
    const Cpus near = intersection(read_cpus(root / "sys/bus/pci/devices" / gpu.bus / "local_cpulist"), allowed);
    topology.near_gpus.push_back(near.empty() ? allowed : near);
  }
  return topology;
}

std::vector<Cpus> plan_binding(Binding binding, int ranks, const Topology& topology) {
  std::vector<Cpus> homes(ranks);
  for (int rank = 0; rank < ranks; ++rank) homes[rank] = home_of(rank, ranks, topology);
  std::vector<Cpus> plan;
  for (auto home = homes.begin(); home != homes.end(); ++home) {
    plan.push_back(
        choose(binding, topology, *home, std::count(homes.begin(), home, *home), std::ranges::count(homes, *home)));
  }
  return plan;
}

void bind_to(const Cpus& cpus) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  if (sched_setaffinity(0, sizeof mask, &mask) < 0) throw std::system_error(errno, std::generic_category());
}

}  // namespace braid
