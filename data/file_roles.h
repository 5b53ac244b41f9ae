#pragma once

#include <cstdint>
#include <filesystem>

namespace braid {

/// What a file of a published data set is for, going by its name.
enum class FileRole : std::uint8_t { data, training_split, held_out_split, description };

/// Only the part of the path below `root` counts, so that a user may point at a folder named test.
FileRole role_of(const std::filesystem::path& file, const std::filesystem::path& root);

}  // namespace braid
