#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "io/file.h"

namespace braid {

/// Whether a file that starts with `head` is compressed by gzip or zstd.
bool is_compressed(std::string_view head);

/// Streams the bytes of a file, and unpacks them if gzip or zstd has compressed it, in any number of frames.
class UnpackedFile {
 public:
  class Codec;

  explicit UnpackedFile(const std::filesystem::path& path);
  ~UnpackedFile();

  const std::filesystem::path& path() const { return file_.path(); }
  bool compressed() const { return codec_ != nullptr; }
  /// How much of the file, as it is stored, has been read.
  int64_t offset() const { return offset_; }

  /// Appends `count` bytes, or what is left and returns false. Throws DataError if they are damaged or cut short.
  bool read(std::string& bytes, int64_t count);

 private:
  void read_stored(std::string& bytes, int64_t count);

  File file_;
  int64_t offset_ = 0;
  std::unique_ptr<Codec> codec_;
  std::string block_;
  std::string_view packed_;  // what the codec has yet to take of the block
};

}  // namespace braid
