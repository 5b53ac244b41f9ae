#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace braid {

/// One record of any container.
struct Row {
  std::string json;    ///< One object, unless the file is broken. It is neither parsed nor checked as UTF-8 yet.
  int64_t number = 0;  ///< Of the line on which it starts, or of the row in Parquet and Arrow. Both count from 1.
};

/// Streams the rows of a file. Failures are DataErrors that name the file.
class RowReader {
 public:
  virtual ~RowReader() = default;

  /// False after the last row.
  virtual bool next(Row& row) = 0;
  /// About how much of the file, as it is stored, has been read.
  virtual int64_t offset() const = 0;
};

/// Appends `text` as a string of JSON. Bytes that are not UTF-8 stay as they are, for the check that each row gets.
inline void append_quoted(std::string& json, std::string_view text) {
  json += '"';
  size_t copied = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte >= ' ' && byte != '"' && byte != '\\') continue;
    json += text.substr(copied, i - copied);
    copied = i + 1;
    if (byte >= ' ' || byte == '\n') {
      json += {'\\', byte == '\n' ? 'n' : text[i]};
    } else {
      json += {'\\', 'u', '0', '0', "01"[byte / 16], "0123456789abcdef"[byte % 16]};
    }
  }
  json += text.substr(copied);
  json += '"';
}

}  // namespace braid
