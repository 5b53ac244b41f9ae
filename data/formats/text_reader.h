#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "io/file.h"

struct z_stream_s;

namespace braid {

/// Reads a file as UTF-8 with \n line ends and no byte order mark, however it was saved: in UTF-16 or UTF-32, with any
/// line ends, and compressed by gzip or not. It does not validate what is UTF-8 already. Failures are DataErrors.
class TextReader {
 public:
  /// With `keeps_utf8`, a file in UTF-8 is only unpacked.
  explicit TextReader(std::filesystem::path path, bool keeps_utf8 = false);

  bool compressed() const { return inflater_ != nullptr; }
  bool recoded() const { return converter_ != nullptr; }
  /// How much of the file, as it is stored, has been read.
  int64_t offset() const { return offset_; }

  /// Appends what about `bytes` more of the unpacked file give. False once that was all.
  bool read(std::string& text, int64_t bytes);

 private:
  bool unpack(int64_t bytes);
  std::string read_stored(int64_t bytes);
  size_t inflate_into(std::span<char> room);
  std::string recode(bool last);
  void append_with_plain_line_ends(std::string& text, std::string_view more);

  std::filesystem::path path_;
  File file_;
  int64_t offset_ = 0;
  std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> inflater_;
  std::string packed_;      // what the inflater is reading
  bool in_member_ = false;  // of a gzip file, which may have several
  std::unique_ptr<void, int (*)(void*)> converter_;
  bool cleans_ = true;
  bool after_return_ = false;  // the last character was \r
  int64_t lines_ = 0;          // that recode() gave
  std::string unread_;         // unpacked, but not handed on yet
};

}  // namespace braid
