#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

// What Braid needs of std::filesystem, with its own errors.

// A path that this user cannot reach is absent, but a failing disk is an Error: it must not look like an empty one.

/// Also true for a dangling link, so that opening it reports the fault.
bool is_present(const std::filesystem::path& path);
bool is_folder(const std::filesystem::path& path);
/// Whether this user may list the folder and change its entries.
bool may_change_folder(const std::filesystem::path& folder);
/// Whether joining `name` to a folder gives an entry of that very folder.
bool is_plain_name(std::string_view name);

/// The names in a folder, sorted.
std::vector<std::string> list_folder(const std::filesystem::path& folder);
void make_folders(const std::filesystem::path& folder);
/// Removes a file or a whole folder, if it exists.
void remove_tree(const std::filesystem::path& path);
/// Renames atomically, and refuses to replace anything.
void move_to_new(const std::filesystem::path& from, const std::filesystem::path& to);

/// Creates a file and flushes it.
void write_new_file(const std::filesystem::path& path, std::string_view content);

/// Flushes each folder above `path` in which this user may have created the next, so that `path` can be reached after a
/// power failure.
void flush_parents(const std::filesystem::path& path);

}  // namespace braid
