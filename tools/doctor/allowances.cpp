#include "tools/doctor/allowances.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include <braid/comm/gpu/gpu.h>
#include "engine/backend/collectives.h"
#include "engine/backend/gather.h"
#include "engine/backend/self_check.h"
#include "kernels/check/problem.h"

namespace braid::doctor {
namespace {

struct Footprint {
  int64_t bytes = 0;

  bool worse_than(const Footprint& other) const { return bytes > other.bytes; }
};

/// Collective. The largest of the ranks' figures, in whole MiB.
double most_mib(const World& world, int64_t bytes) {
  return std::ceil(static_cast<double>(std::max<int64_t>(0, worst_of_ranks(world, Footprint{bytes}).figure.bytes)) /
                   0x1p20);
}

/// Collective. The bytes that connecting all ranks takes. A transport keeps them until it is destroyed.
int64_t connecting_bytes(Device& device, Transport& transport, const Group& group) {
  const int64_t before = gpu::free_bytes(device);
  const std::unique_ptr<Communicator> communicator = transport.connect(group);
  return before - gpu::free_bytes(device);
}

}  // namespace

void measure_allowances(Cluster::Allowance& allowance, int index, const World& world) {
  const std::unique_ptr<Device> device = gpu::make_device({.index = index});
  check_device(*device, DType::bf16, timing_problem(*device).attention);  // which loads the libraries, as in a run
  const int sharers = gpu::most_sharers(*device, world);
  int64_t context = (gpu::properties(index).memory_bytes - gpu::free_bytes(*device)) / sharers;

  if (world.size() > 1 && sharers == 1) {
    const std::unique_ptr<Transport> transport = gpu::make_nccl_transport(*device, world, SumOrder::any);
    int groups = 0;
    const auto bytes_of = [&](bool narrow, bool exchanges) {
      Group group = everybody(world, fmt::format("allowance {}", groups++));
      group.collectives_only = !exchanges;
      group.narrow = narrow;
      return connecting_bytes(*device, *transport, group);
    };
    // The first communicator also pays for NCCL's own code, which belongs to the context.
    const int64_t first = bytes_of(/*narrow=*/true, /*exchanges=*/false);
    const int64_t narrow = bytes_of(/*narrow=*/true, /*exchanges=*/false);
    const int64_t wide = bytes_of(/*narrow=*/false, /*exchanges=*/false);
    context += first - narrow;
    allowance.narrow_communicator_mib = most_mib(world, narrow);
    allowance.communicator_mib = most_mib(world, wide);

    const int neighbours = std::min(2, world.size() - 1);  // which a group that exchanges connects at once
    allowance.narrow_peer_mib = most_mib(world, (bytes_of(/*narrow=*/true, /*exchanges=*/true) - narrow) / neighbours);
    allowance.peer_mib = most_mib(world, (bytes_of(/*narrow=*/false, /*exchanges=*/true) - wide) / neighbours);
  }
  allowance.context_mib = most_mib(world, context);
}

}  // namespace braid::doctor
