#pragma once

#include "braid/data/encoder.h"
#include "braid/data/input_file.h"
#include "braid/data/progress.h"

namespace braid {

/// Writes the text and records of `files` into the empty `folder`, as TokenizedText reads them. The result does not
/// depend on `threads`, which by default are as many as the process has cores, and memory not on the files' size.
TokenizedSummary tokenize(std::span<const InputFile> files, const Encoder& encoder, const std::filesystem::path& folder,
                          const OnDataProgress& progress, std::optional<int> threads = std::nullopt);

}  // namespace braid
