#pragma once

#include <filesystem>
#include <string_view>

#include <braid/core/range.h>

namespace braid {

// Any bytes make valid ids, so without these checks an archive would train without complaint, on the wrong thing.

/// Throws DataError if a file that starts with `head` has a format that is known not to be text.
void require_no_other_format(const std::filesystem::path& path, std::string_view head);

/// Throws a DataError that names the line unless `text`, a part of a file, is UTF-8 without zero bytes.
void require_utf8(std::string_view text, const std::filesystem::path& path, int64_t first_line);

/// Leaves out a character that is cut at either end, as `split` or a read of fixed size leaves it.
std::string_view whole_characters(std::string_view text);

}  // namespace braid
