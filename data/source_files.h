#pragma once

#include <filesystem>
#include <set>
#include <vector>

#include "data/formats/input_file.h"

namespace braid {

struct SourceOptions {
  bool trains = true;  ///< Otherwise the source is validation data.
  /// The canonical paths of the files that data.validation names. May be null.
  const std::set<std::filesystem::path>* validation = nullptr;
  std::filesystem::path skipped;  ///< A folder that is not searched.
  DataConfig data;                ///< Its fields and token type tell how files are read.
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
