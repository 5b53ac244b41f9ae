#pragma once

#include <memory>

#include "braid/comm/communicator.h"
#include "braid/comm/world.h"
#include "braid/config/config.h"

namespace braid {

// The one place that chooses among the back ends.

/// The cores that this process may use, divided among the machine's ranks.
int default_threads(const World& world);

/// The device that train.device asks for.
std::unique_ptr<Device> open_device(const Config& config, const World& world);

/// Collective. A transport for the device's memory.
std::unique_ptr<Transport> open_transport(Device& device, const World& world);

}  // namespace braid
