#pragma once

#include <filesystem>
#include <string>

namespace braid::settings {

inline constexpr std::int64_t most_source_bytes = 1 << 20;

/// A configuration file's text as UTF-8 with \n line ends and no byte order mark, however it was saved.
/// Throws ConfigError for a file that is missing, binary, too large or indented with anything but spaces.
std::string read_source_text(const std::filesystem::path& file);

}  // namespace braid::settings
