#pragma once

// The containers that are text. They may be compressed, and in any encoding that a TextReader takes.

#include <algorithm>
#include <filesystem>
#include <memory>
#include <utility>

#include "core/check.h"
#include "data/formats/record.h"
#include "data/formats/row_reader.h"
#include "io/text_file.h"

namespace braid {

/// Objects one after another, by themselves or in arrays, and laid out in any way. JSON Lines is one such way.
std::unique_ptr<RowReader> open_json(const std::filesystem::path& path);

/// CSV or TSV with a header, from which the separator follows. Each cell becomes a string under its column's name.
std::unique_ptr<RowReader> open_csv(const std::filesystem::path& path, const RecordReader& records);

/// A window that moves over a file's text, and grows to hold a whole row.
class TextWindow {
 public:
  explicit TextWindow(const std::filesystem::path& path) : path_(path), reader_(path) { extend(); }

  const std::filesystem::path& path() const { return path_; }
  std::string_view text() const { return std::string_view(buffer_).substr(start_); }
  /// The one on which text() starts.
  int64_t line() const { return line_; }
  int64_t offset() const { return reader_.offset(); }
  bool ends_file() const { return ends_file_; }

  /// At least doubles the text, so that searching it again from its start stays linear. False if it ends the file.
  bool extend() {
    if (ends_file_) return false;
    buffer_.erase(0, std::exchange(start_, 0));
    ends_file_ = !reader_.read(buffer_, std::max<int64_t>(64 << 10, std::ssize(buffer_)));
    return true;
  }

  void skip(size_t bytes) {
    line_ += std::ranges::count(text().substr(0, bytes), '\n');
    start_ += bytes;
  }

  [[noreturn]] void refuse(int64_t line, std::string_view fault) const {
    fail<DataError>("{}:{}: {}", path_.string(), line, fault);
  }

 private:
  std::filesystem::path path_;
  TextReader reader_;
  std::string buffer_;
  size_t start_ = 0;
  int64_t line_ = 1;
  bool ends_file_ = false;
};

}  // namespace braid
