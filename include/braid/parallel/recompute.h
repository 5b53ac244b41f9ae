#pragma once

#include <cstdint>

namespace braid {

/// What a backward pass computes again rather than keep from the forward pass. No bit of a result depends on it.
enum class Recompute : std::uint8_t {
  none,
  selective,  ///< What costs no product or collective, such as a norm's output. Each layer sees to this itself.
  full,       ///< All but each layer's input. The executor sees to this.
};

}  // namespace braid
