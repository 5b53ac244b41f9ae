#pragma once

#include "models/nn/block.h"

namespace braid {

/// x + down(activation(up(norm(x)))), over this rank's channels.
struct FeedForwardParts {
  enum class Activation : std::uint8_t { gelu, swiglu, geglu };

  NormedProjection up;  ///< For SwiGLU and GeGLU: the gate's rows, then up's.
  Activation activation;
  ResidualProjection down;
};

std::unique_ptr<Sublayer> make_sublayer(FeedForwardParts parts);

}  // namespace braid
