#pragma once

#include <braid/config/config.h>
#include <braid/data/progress.h>

namespace braid {

struct TokenCount {
  int64_t documents = 0;
  int64_t tokens = 0;
  std::vector<std::string> notes;  ///< For the user: the files that were left out.
};

/// Tokenizes the text of data.train with data.tokenizer and data.eos_token, on train.threads, as training would. Writes
/// Megatron's PREFIX.bin and PREFIX.idx, which must not exist. Throws DataError or ConfigError for bad input.
TokenCount write_megatron(const Config& config, const std::filesystem::path& prefix,
                          const OnDataProgress& progress = {});

}  // namespace braid
