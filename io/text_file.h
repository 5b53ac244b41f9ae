#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace braid {

/// A whole file that a person may have edited, from UTF-8 or UTF-16, as UTF-8 without a byte order mark. Throws a
/// DataError if it is longer than `most_bytes`, binary, or a Git LFS pointer. Broken UTF-8 is left to the caller.
std::string read_text_file(const std::filesystem::path& path, std::int64_t most_bytes);

bool is_utf8(std::string_view text);
/// Puts U+FFFD in place of whatever is not UTF-8.
std::string without_broken_utf8(std::string_view text);

/// Throws a DataError if a file that starts like this is what `git clone` leaves in place of a large one.
void refuse_lfs_pointer(const std::filesystem::path& path, std::string_view start);

}  // namespace braid
