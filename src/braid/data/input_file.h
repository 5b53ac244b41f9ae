#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "braid/core/range.h"

namespace braid {

enum class InputFormat : std::uint8_t { text, records, llmc, megatron };

/// A file of data, as far as its name and its start tell.
struct InputFile {
  std::filesystem::path path;
  InputFormat format = InputFormat::text;
  int64_t bytes = 0;
  bool verbatim = true;      ///< Neither compressed nor in another encoding than UTF-8.
  bool has_answers = false;  ///< Its first record is a prompt or a chat.
  std::string stamp;         ///< What stamp_of() gave before the file was read.

  bool has_tokens() const { return format == InputFormat::llmc || format == InputFormat::megatron; }
};

/// The files of one source, as find_files() finds them, without the empty ones. A Megatron pair is listed as its .bin,
/// and may be named by its prefix. Throws DataError for a format that Braid does not read.
std::vector<InputFile> inspect_source(const std::string& source, const std::filesystem::path& skipped = {});

/// Changes whenever the file does, also if its time of modification is set back.
std::string stamp_of(const std::filesystem::path& file);

}  // namespace braid
