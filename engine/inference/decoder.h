#pragma once

#include <cstdint>
#include <span>

#include "parallel/pipeline/executor.h"

namespace braid {

/// Runs a whole model on one rank over a sequence that grows.
class Decoder {
 public:
  /// The sequence has at most `capacity` tokens. The model must outlive the decoder.
  Decoder(LocalModel& local, int64_t capacity, int64_t vocab);

  /// Appends the ids, and synchronises. Returns the logits of what follows them, valid until the next call.
  std::span<const float> extend(std::span<const int32_t> ids);

 private:
  LocalModel& local_;
  Program program_;
  int64_t vocab_;
  DecodingCache cache_;
  Memory ids_;  // pinned: the new ids, then their positions
  Memory logits_;
};

/// Draws an id from softmax(logits / temperature), among the fewest likeliest that reach a probability of `top_p`.
/// `uniform` is from 0 to below 1. At temperature 0 it is the likeliest, and of equals the lowest.
std::int32_t choose_token(std::span<const float> logits, double temperature, double top_p, double uniform);

}  // namespace braid
