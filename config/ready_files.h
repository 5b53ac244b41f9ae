#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace braid {

/// The YAML files that are installed with Braid, which a name such as "quickstart" or "h100" can stand for.
enum class ReadyKind : std::uint8_t { config, cluster };

/// By name. A program that was copied out of its tree has none.
std::map<std::string, std::filesystem::path> ready_files(ReadyKind kind);

/// `path` if that is a file or `written` looks like a path, or else the ready file of that name. For an unknown name, a
/// ConfigError suggests others, as the rest of a sentence that starts with what was set.
std::filesystem::path find_ready_file(ReadyKind kind, const std::string& written, const std::filesystem::path& path);

}  // namespace braid
