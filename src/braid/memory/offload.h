#pragma once

#include <cstdint>

namespace braid {

/// Where master weights, moments and gradient shards live between their uses. No bit of a result depends on it.
enum class Offload : std::uint8_t { none, host, disk };

}  // namespace braid
