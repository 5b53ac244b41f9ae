#pragma once

// From files to one stream of tokens. Token files are read in place. Text and records are cut into passages, which
// threads encode into an entry of the cache.

#include <braid/data/progress.h>
#include "data/cache.h"
#include "data/encoder.h"
#include "data/formats/input_file.h"

namespace braid {

struct TokenizeOptions {
  std::optional<int> threads;                ///< By default, as many as the process has cores.
  std::function<void(const Record&)> check;  ///< Sees each record, on any thread, and may throw a DataError.
  int64_t vocab = 0;                         ///< The model's, which records of ids may need beyond the encoder's.
};

/// Writes the text and records of `files` into the empty `folder`, as TokenizedText reads them. The result does not
/// depend on the threads, and memory not on the files' size.
TokenizedSummary tokenize(std::span<const InputFile> files, const Encoder& encoder, const std::filesystem::path& folder,
                          const OnDataProgress& progress, const TokenizeOptions& options = {});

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
