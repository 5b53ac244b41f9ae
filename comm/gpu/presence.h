#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace braid::gpu {

/// Why this process is shown no NVIDIA GPU, or nothing if it is shown one. Reads only variables and files below `root`.
std::optional<std::string> why_absent(const std::filesystem::path& root = "/");

}  // namespace braid::gpu
