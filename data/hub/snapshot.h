#pragma once

#include <span>

#include "data/hub/client.h"
#include "data/hub/repository_cache.h"

namespace braid::hub {

/// HubAddress::parse() for text that no key has been checked for, such as a command's argument.
HubAddress parse_address(const std::string& text);

/// One commit of a repository: its files' names at once, and their content on demand. This is how the rest of Braid
/// meets the hub. Nothing that the cache has is asked for again, so a pinned address needs no network the second time.
/// Any number of processes may want the same files: one downloads each, and the others show its progress.
class Snapshot {
 public:
  /// Pins the address if need be. Where the hub does not say what the revision stands for, the cache does.
  Snapshot(HubAddress address, const OnDataProgress& progress, const Settings& settings = Settings::from_environment());

  const HubAddress& address() const { return address_; }
  /// Throws why there is no listing, if neither the hub nor the cache gave one. Without one, files() are only those
  /// that the Python client has fetched one by one, and a file's absence means nothing.
  void require_listing() const;
  const Listing& files() const { return files_; }

  /// Where a file or folder of the repository lies once it is fetched.
  std::filesystem::path path_of(const std::string& name) const;
  /// The same with all links resolved, whether or not the file is there yet.
  std::filesystem::path real_path_of(const std::string& name) const;
  bool is_cached(const std::string& name) const;
  /// Downloads and checks those of these files() that the cache lacks.
  void fetch(std::span<const std::string> names);
  /// The same for files that can be done without, where the hub is out of reach or the cache is read-only.
  void fetch_if_possible(std::span<const std::string> names);

 private:
  void pin();
  void list();
  void fetch_missing(std::span<const std::string> names, Retry retry);
  void download(const std::string& name, Retry retry, const std::function<void(int64_t bytes)>& report);

  HubAddress address_;
  OnDataProgress progress_;
  Client client_;
  RepositoryCache cache_;
  bool is_offline_;
  Listing files_;
  std::exception_ptr why_unlisted_;
};

}  // namespace braid::hub
