#pragma once

#include <braid/braid.h>

namespace braid::cli {

struct ShowOptions {
  int64_t samples = 3;
  bool validation = false;
  bool json = false;
};

/// `braid data`. Returns the exit status.
int show_data(const Config& config, const ShowOptions& options);

/// `braid tokenize`, whose arguments are in the keys that write_megatron() reads. Returns the exit status.
int tokenize(const Config& config, const std::string& prefix);

}  // namespace braid::cli
