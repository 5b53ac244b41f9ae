#include "tools/launch/binding.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include <sched.h>

#include "core/check.h"

namespace braid {
namespace {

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
