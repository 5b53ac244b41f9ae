#pragma once

#include <cstdint>

namespace braid {

/// Where master weights, moments and gradient shards live between their uses.
enum class Offload : std::uint8_t { none, host, disk };

}  // namespace braid
