#pragma once

#include <filesystem>
#include <string_view>

namespace braid {

/// Throws DataError unless a file that starts with `head` is UTF-8 text. Any bytes make valid ids, so an archive or a
/// file of records would otherwise train without complaint, on the wrong thing.
void require_plain_text(const std::filesystem::path& path, std::string_view head);

}  // namespace braid
