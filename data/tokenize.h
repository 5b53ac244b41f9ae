#pragma once

#include <braid/data/progress.h>
#include "data/encoder.h"
#include "data/formats/input_file.h"

namespace braid {

struct TokenizeOptions {
  std::optional<int> threads;                ///< By default, as many as the process has cores.
  std::function<void(const Record&)> check;  ///< Sees each record, on any thread, and may throw a DataError.
};

/// Writes the text and records of `files` into the empty `folder`, as TokenizedText reads them. The result does not
/// depend on the threads, and memory not on the files' size.
TokenizedSummary tokenize(std::span<const InputFile> files, const Encoder& encoder, const std::filesystem::path& folder,
                          const OnDataProgress& progress, const TokenizeOptions& options = {});

}  // namespace braid
