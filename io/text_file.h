#pragma once

// The one place where the bytes of a file become text, for configurations, JSON and training data alike.
//
// A file is UTF-8 unless its byte order mark says UTF-16 or UTF-32, which iconv then converts. Nothing is guessed, so
// any other encoding is refused. Failures are DataErrors that name the file and the line.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "io/unpacked_file.h"

namespace braid {

/// Streams a file, compressed or not, as UTF-8 with \n line ends and no byte order mark. What is stored as UTF-8 is
/// not validated, so that the threads which use the text can share the work of require_utf8().
class TextReader {
 public:
  /// What stays as it is stored.
  enum class Keep : std::uint8_t {
    nothing,
    line_ends,
    utf8,  ///< Every byte of a file in UTF-8, with its mark.
  };

  explicit TextReader(const std::filesystem::path& path, Keep keep = Keep::nothing);

  bool compressed() const { return file_.compressed(); }
  bool recoded() const { return converter_ != nullptr; }
  /// How much of the file, as it is stored, has been read.
  int64_t offset() const { return file_.offset(); }

  /// Appends what about `bytes` more of the unpacked file give. False once that was all.
  bool read(std::string& text, int64_t bytes);

 private:
  std::string recode(bool last);
  void append_with_plain_line_ends(std::string& text, std::string_view more);

  UnpackedFile file_;
  std::unique_ptr<void, int (*)(void*)> converter_;
  int64_t lines_ = 0;  // that recode() gave
  bool keeps_line_ends_ = false;
  bool after_return_ = false;  // the last character was \r
  std::string unread_;         // unpacked, but not handed on yet
};

/// A whole file as valid UTF-8. Throws if it is longer than `most_bytes`.
std::string read_text_file(const std::filesystem::path& path, int64_t most_bytes,
                           TextReader::Keep keep = TextReader::Keep::line_ends);

/// Throws unless `text`, the part of a file from `first_line` on, is UTF-8 without zero bytes.
void require_utf8(std::string_view text, const std::filesystem::path& path, int64_t first_line);
/// Throws if a file that starts like this is what `git clone` leaves in place of a large one.
void refuse_lfs_pointer(const std::filesystem::path& path, std::string_view start);

/// The offset of the first byte that is not UTF-8, or npos.
size_t find_broken_utf8(std::string_view text);
/// Puts U+FFFD in place of whatever is not UTF-8.
std::string without_broken_utf8(std::string_view text);
/// Leaves out a character that is cut at either end, as `split` or a read of fixed size leaves it.
std::string_view whole_characters(std::string_view text);
/// For text that a TextReader did not get as the start of a file, such as a line of files that were joined.
std::string_view without_byte_order_mark(std::string_view text);

}  // namespace braid
