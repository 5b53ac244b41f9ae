#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <braid/comm/communicator.h>
#include <braid/comm/world.h>
#include <braid/config/cluster.h>
#include <braid/core/log.h>

namespace braid {

struct DoctorOptions {
  bool speeds = true;
  Log log;  ///< Gets the report on rank 0, each line as soon as it is known.
  /// These replace the machine's own device and transport.
  std::function<std::unique_ptr<Device>()> make_device;
  std::function<std::unique_ptr<Transport>(Device&, const World&)> make_transport;
};

/// The ranks that examine all of this machine: one for each GPU, and at least two. Throws a DeviceError if a GPU is
/// present but unusable.
int doctor_ranks();

/// Collective. Checks and times every operator on the ranks' devices, which are GPUs if there are any, and every
/// collective between them. Returns what gave wrong results, such as "gelu in bf16 on rank 1", on all ranks alike.
/// Throws if a device or a link does not work at all.
[[nodiscard]] std::vector<std::string> run_doctor(const World& world, const DoctorOptions& options = {});

/// Collective. Times the ranks' devices and the links between them, and on GPUs measures the memory that CUDA and NCCL
/// take, for the planner. Rank 0's result counts.
Cluster measure_cluster(const World& world);

}  // namespace braid
