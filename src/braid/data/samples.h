#pragma once

#include "braid/data/dataset.h"
#include "braid/data/token_stream.h"

namespace braid {

/// A run of a stream's tokens. Training and validation may share the stream.
struct TokenRun {
  std::shared_ptr<const TokenStream> stream;
  Range tokens;
  bool has_text = false;
};

/// Whole samples, pass after pass without end. With a seed, each pass has its own order.
std::unique_ptr<Dataset> training_samples(TokenRun run, int64_t seq_len, std::optional<uint64_t> shuffle_seed);

/// One pass in order, whose last sample may be partly masked.
std::unique_ptr<Dataset> validation_samples(TokenRun run, int64_t seq_len);

}  // namespace braid
