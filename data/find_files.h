#pragma once

#include <filesystem>
#include <vector>

namespace braid {

/// The files that a file, a folder or a glob stands for, sorted. Folders are searched to any depth, without hidden
/// entries, runs, caches and the folder `skipped`. A name that exists is never taken for a pattern, so paths need no
/// escapes. Throws DataError if there is no file.
std::vector<std::filesystem::path> find_files(const std::filesystem::path& source,
                                              const std::filesystem::path& skipped = {});

}  // namespace braid
