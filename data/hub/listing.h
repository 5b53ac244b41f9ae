#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace braid::hub {

/// What the hub says of a file in one commit.
struct ListedFile {
  int64_t size = 0;
  std::string blob_id;     ///< Git's SHA-1, which under LFS is that of the pointer.
  std::string lfs_sha256;  ///< Of the content, if the file is stored under LFS.
  std::string xet_hash;    ///< Only passed on to the Python client.

  /// The digest of the content, which names it in the cache.
  const std::string& etag() const { return lfs_sha256.empty() ? blob_id : lfs_sha256; }
  /// The hub shows asterisks in place of a digest to those who may not download the file.
  bool is_withheld() const { return etag().starts_with('*'); }

  bool operator==(const ListedFile&) const = default;
};

/// Files by their paths in the repository. Paths and digests become parts of paths in the cache, so whatever fills a
/// listing throws a DataError that starts with `source` for any that could lead elsewhere.
using Listing = std::map<std::string, ListedFile>;

/// Adds the files in one page of the hub's answer.
void add_page(Listing& listing, std::string_view json, const std::string& source);

/// The form in which the Python client keeps a listing in the cache.
std::string format_cached_listing(const Listing& listing);
Listing parse_cached_listing(std::string_view json, const std::string& source);

/// The files that a file, a folder or a glob stands for, by the rules for paths on disk: a name that exists is no
/// pattern, ** crosses folders, and hidden names must be spelt out. The empty pattern is the whole repository.
std::vector<std::string> find_matches(const Listing& listing, const std::string& pattern);

/// Whether the file has the size and digest that the listing gives.
bool has_content(const std::filesystem::path& file, const ListedFile& listed, const std::function<void()>& on_wait);

}  // namespace braid::hub
