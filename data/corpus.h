#pragma once

#include "data/cache.h"
#include "data/encoder.h"
#include "data/formats/input_file.h"

namespace braid {

/// Files as one stream of tokens.
struct Corpus {
  std::shared_ptr<const TokenStream> stream;
  std::string stamp;         ///< Changes with the stream.
  DocumentCounts documents;  ///< Those of text and records, and not of token files.
};

/// Reads in place what it can, and tokenizes the rest into the cache. Ids up to position 2^26 are checked against
/// `vocab` at once, as are all in the cache, and later ones when they are read.
Corpus open_corpus(std::span<const InputFile> files, const Encoder& encoder, int64_t vocab, Cache& cache);

}  // namespace braid
