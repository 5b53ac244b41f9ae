#pragma once

// Where Braid's own files are, for the modules that it loads on demand.

#include <array>
#include <filesystem>

namespace braid {

/// The file that this code is in: libbraid, or a program that has the layers linked in.
std::filesystem::path this_binary();

/// Where a module of the library or program `binary` may be: in an installed tree, and then in a build folder.
std::array<std::filesystem::path, 2> places_of_module(const std::filesystem::path& binary,
                                                      const std::filesystem::path& name);

}  // namespace braid
