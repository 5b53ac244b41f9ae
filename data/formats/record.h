#pragma once

#include <filesystem>
#include <functional>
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

/// Calls `use` for each of `lines` that is not blank. They are part of a file, and every DataError, also one from
/// `use`, starts with that and the line.
void parse_records(std::string_view lines, const std::filesystem::path& path, int64_t first_line,
                   const std::function<void(const Record&)>& use);

}  // namespace braid
