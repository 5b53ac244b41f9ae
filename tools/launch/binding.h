#pragma once

#include <filesystem>
#include <set>
#include <vector>

#include <braid/comm/launch/options.h>

namespace braid {

using Cpus = std::set<int>;

/// How a machine's usable CPUs belong together. Each list is ordered by first CPU, and has no empty entry.
struct Topology {
  std::vector<Cpus> numa_nodes;
  std::vector<Cpus> sockets;
  std::vector<Cpus> caches;  ///< Of the last level.
  std::vector<Cpus> cores;
  std::vector<Cpus> near_gpus;  ///< In the order of the visible GPUs instead.

  /// Of the CPUs that this process may run on.
  static Topology of_this_machine();
  /// Reads only CUDA_VISIBLE_DEVICES and files below `root`. What those do not tell counts as one group.
  static Topology read(const std::filesystem::path& root, const Cpus& allowed);
};

/// The CPUs of each local rank. Throws a ConfigError if there are too few cores for the binding.
std::vector<Cpus> plan_binding(Binding binding, int ranks, const Topology& topology);

/// Binds the calling thread and those that it starts. Their memory follows, as Linux places a page where it is touched.
void bind_to(const Cpus& cpus);

}  // namespace braid
