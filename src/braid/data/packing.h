#pragma once

#include "braid/data/cache.h"
#include "braid/data/samples.h"

namespace braid {

/// What became of the documents.
struct PackingReport {
  int64_t documents = 0;  ///< That are in a sample.
  int64_t truncated = 0;  ///< Those of them that lost their end.
  int64_t lost_tokens = 0;
  int64_t left_out = 0;  ///< Others, which had no target within a sample's length.
  int64_t inputs = 0;    ///< The samples' tokens, without padding.
};

struct PackedSamples {
  std::unique_ptr<Dataset> samples;  ///< Those past the end are wholly masked.
  PackingReport report;
};

/// Puts the documents that start in `run` into samples, whole or else truncated to one sample. A document of n tokens
/// takes n - 1 places. Which goes where is kept in the cache, under `stamp`, which must change with the stream.
PackedSamples pack_documents(TokenRun run, const std::string& stamp, int64_t seq_len, Cache& cache);

/// Such as "12 samples, 97% full, from 40 documents", and then what was lost.
std::string describe(const PackedSamples& packed, int64_t seq_len);

}  // namespace braid
