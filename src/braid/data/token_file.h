#pragma once

#include <filesystem>
#include <span>

#include "braid/core/range.h"

namespace braid {

/// A file of token ids: text, whose bytes are the ids, or one of llm.c's. It holds no descriptor between calls, so a
/// corpus may have any number of files.
class TokenFile {
 public:
  /// Tells the format by the file's start. Throws DataError for any other format, or a length that the header denies.
  explicit TokenFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }
  bool is_text() const { return id_bytes_ == 1; }

  /// The ids from token `first` onward. Throws DataError for one that is not below `vocab`.
  void read(int64_t first, std::span<int32_t> ids, int64_t vocab) const;
  /// Throws the same for any of the first `count` tokens.
  void scan(int64_t count, int64_t vocab) const;

 private:
  void read_unchecked(int64_t first, std::span<uint32_t> ids) const;
  [[noreturn]] void refuse(int64_t token, uint32_t id, uint32_t largest, int64_t vocab) const;

  std::filesystem::path path_;
  int64_t header_bytes_ = 0;
  int64_t id_bytes_ = 1;
  int64_t size_ = 0;
};

}  // namespace braid
