#pragma once

#include <string>
#include <vector>

namespace braid::cli {

/// `braid train`: runs as one rank of a launcher's job, or starts the ranks itself. Returns the exit status.
int train(const std::vector<std::string>& words);

}  // namespace braid::cli
