#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <vector>

#include "data/formats/input_file.h"

namespace braid {

/// The files that a file, a folder or a glob stands for, sorted. Folders are searched to any depth, without hidden
/// entries, runs, caches and the folder `skipped`. A name that exists is never taken for a pattern, so paths need no
/// escapes. Throws DataError if there is no file.
std::vector<std::filesystem::path> find_files(const std::filesystem::path& source,
                                              const std::filesystem::path& skipped = {});

/// What a file of a published data set is for, going by its name.
enum class FileRole : std::uint8_t { data, training_split, held_out_split, description };

/// Only the part of the path below `root` counts, so that a user may point at a folder named test.
FileRole role_of(const std::filesystem::path& file, const std::filesystem::path& root);

struct SourceOptions {
  bool trains = true;  ///< Otherwise the source is validation data.
  /// The canonical paths of the files that data.validation names. May be null.
  const std::set<std::filesystem::path>* validation = nullptr;
  std::filesystem::path skipped;  ///< A folder that is not searched.
};

struct SourceFiles {
  std::vector<InputFile> files;  ///< Without the empty ones. A Megatron pair is listed as its .bin.
  std::string left_out;          ///< For the user, such as "d leaves out README.md (no data)". Empty if nothing is.
};

/// The data that a file, a Megatron prefix, a folder or a glob stands for. A folder or a glob leaves out validation
/// files. Where it has records or tokens, it is a data set, and also leaves out its description and the splits that are
/// for the other purpose, unless it has no other data. Throws DataError for a format that Braid does not read.
SourceFiles list_source(const std::string& source, const SourceOptions& options = {});

}  // namespace braid
