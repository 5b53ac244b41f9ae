#pragma once

#include <memory>

#include "braid/comm/communicator.h"

namespace braid {

// Transports that reach no other process.

/// For groups of one rank, on any device.
std::unique_ptr<Transport> make_solo_transport();

/// For the meta device: takes the place of `rank` in groups of any size, and only records its calls.
std::unique_ptr<Transport> make_meta_transport(int rank);

}  // namespace braid
