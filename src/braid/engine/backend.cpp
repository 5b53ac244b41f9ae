#include "braid/engine/backend.h"

#include <sched.h>

#include "braid/comm/local/transport.h"
#include "braid/comm/ucx/transport.h"
#include "braid/kernels/cpu/device.h"

namespace braid {

int default_threads(const World& world) {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return std::max(1, cores / world.local_size());
}

std::unique_ptr<Device> open_device(const Config& config, const World& world) {
  return cpu::make_device({.threads = config.train.threads.value_or(default_threads(world))});
}

std::unique_ptr<Transport> open_transport(Device& /*device*/, const World& world) {
  return world.size() > 1 ? ucx::make_transport(world) : make_solo_transport();
}

}  // namespace braid
