#pragma once

#include "models/nn/block.h"

namespace braid {

/// Runs a sublayer that treats each token alone over PassOptions::feed_forward_tile tokens at a time, so that its wide
/// activations exist for only one tile (ALST's tiled MLP: Bekman et al., 2025). It saves only its input, and repeats a
/// tile's forward pass just before its backward pass. If one tile holds all tokens, the sublayer runs as it is.
///
/// The sublayer must count its rows by Pass::own_rows() and Pass::tokens(), since Pass::batch stays the whole one.
std::unique_ptr<Sublayer> in_tiles(std::unique_ptr<Sublayer> tokenwise);

}  // namespace braid
