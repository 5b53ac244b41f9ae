#pragma once

#include <map>
#include <string>
#include <vector>

#include <braid/core/range.h>
#include "data/tokenizer/chat.h"

namespace braid {

/// The longest line of JSON, and the longest run of text without a place to cut it.
inline constexpr int64_t most_line_bytes = 64 << 20;

/// One line of JSON Lines.
struct Record {
  enum class Kind : std::uint8_t { text, completion, chat };

  Kind kind = Kind::text;
  std::string prompt;
  std::string text;  ///< The completion, if there is a prompt.
  std::vector<Message> messages;
};

/// Says what the rows of any container mean. Threads may share it.
class RecordReader {
 public:
  /// `fields` is data.fields.
  explicit RecordReader(std::map<std::string, std::string> fields = {}) : fields_(std::move(fields)) {}

  /// Whether a column bears on a record. Of any other, read() needs only the name, and null will do as its value.
  bool reads(std::string_view column) const;
  /// `json` is one object in valid UTF-8. Its values may all be strings, as a table's cells are. Throws a DataError
  /// that does not say where the row is.
  Record read(std::string_view json) const;

 private:
  std::map<std::string, std::string> fields_;
};

}  // namespace braid
