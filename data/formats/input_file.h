#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "data/watched_file.h"

namespace braid {

enum class InputFormat : std::uint8_t { text, records, llmc, megatron };

/// A file of data, as far as its name and its start tell.
struct InputFile {
  std::filesystem::path path;
  InputFormat format = InputFormat::text;
  int64_t bytes = 0;
  bool verbatim = true;            ///< Neither compressed nor in another encoding than UTF-8.
  std::string stamp;               ///< What stamp_of() gave before the file was read.
  std::vector<WatchedFile> parts;  ///< The file itself, and then its index if it has one.

  bool has_tokens() const { return format == InputFormat::llmc || format == InputFormat::megatron; }
};

/// A Megatron pair goes by its .bin. Throws DataError for a format that Braid does not read.
InputFile inspect_file(const std::filesystem::path& path);

/// Whether the name is that of JSON or JSON Lines, in gzip or not.
bool is_named_as_records(const std::filesystem::path& path);

/// Changes whenever the file does, also if its time of modification is set back.
std::string stamp_of(const std::filesystem::path& file);

}  // namespace braid
