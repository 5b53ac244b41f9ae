#pragma once

#include <braid/data/dataset.h>
#include "data/token_stream.h"

namespace braid {

/// A run of a stream's tokens. Training and validation may share the stream.
struct TokenRun {
  std::shared_ptr<const TokenStream> stream;
  Range tokens;
};

/// One pass in order, whose last sample may be partly masked.
std::unique_ptr<Dataset> stream_samples(TokenRun run, int64_t seq_len);

/// Starts `inputs` with all of `tokens` but the last, and `targets` with all but the first, where prompts are masked.
void read_predictions(const TokenStream& stream, Range tokens, std::span<int32_t> inputs, std::span<int32_t> targets);

}  // namespace braid
