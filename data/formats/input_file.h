#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <braid/config/config.h>
#include "data/watched_file.h"

namespace braid {

/// Text, the containers of records, and then the files of token ids.
enum class InputFormat : std::uint8_t { text, json, csv, parquet, arrow, llmc, megatron, npy, headerless };

/// A file of data, as far as its name and its start tell.
struct InputFile {
  std::filesystem::path path;
  InputFormat format = InputFormat::text;
  int64_t bytes = 0;
  bool verbatim = true;                 ///< Neither compressed nor in another encoding than UTF-8.
  std::string stamp;                    ///< What stamp_of() gave before the file was read, and the token type.
  std::vector<WatchedFile> parts;       ///< The file itself, and then its index if it has one.
  std::optional<TokenType> token_type;  ///< Of a headerless file.
  bool has_records_of_ids = false;      ///< Going by the first.

  bool has_tokens() const { return format >= InputFormat::llmc; }
  bool needs_tokenizer() const { return !has_tokens() && !has_records_of_ids; }
  bool has_records() const { return format != InputFormat::text && !has_tokens(); }
};

/// A Megatron pair goes by its .bin. Of `data`, only the fields and the token type count. Throws DataError for a format
/// that Braid does not read, or a first record that it does not understand.
InputFile inspect_file(const std::filesystem::path& path, const DataConfig& data);

/// Whether the name is that of a container of records, compressed or not.
bool is_named_as_records(const std::filesystem::path& path);

/// Changes whenever the file does, also if its time of modification is set back.
std::string stamp_of(const std::filesystem::path& file);

}  // namespace braid
