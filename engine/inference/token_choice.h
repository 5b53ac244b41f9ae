#pragma once

#include <cstdint>
#include <span>

namespace braid {

/// Draws an id from softmax(logits / temperature), among the fewest likeliest that reach a probability of `top_p`.
/// `uniform` is from 0 to below 1. At temperature 0 it is the likeliest, and of equals the lowest.
std::int32_t choose_token(std::span<const float> logits, double temperature, double top_p, double uniform);

}  // namespace braid
