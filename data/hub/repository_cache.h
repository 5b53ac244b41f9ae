#pragma once

#include <optional>

#include "config/hub_address.h"
#include "data/hub/listing.h"
#include "data/hub/settings.h"
#include "io/file.h"

namespace braid::hub {

/// One repository's part of the cache that Braid shares with the hub's Python client:
///
///     models--owner--name/blobs/ETAG               a file's content, and with .incomplete the start of it
///     models--owner--name/snapshots/COMMIT/PATH    a relative link to the blob
///     models--owner--name/trees/COMMIT.json        the commit's listing
///     models--owner--name/refs/REVISION            the commit that it last stood for
///     .locks/models--owner--name/ETAG.lock         held with flock() by whoever writes the blob
///
/// Each appears whole or not at all. Nothing is written while all that is asked for is there, so the cache may be
/// read-only.
class RepositoryCache {
 public:
  RepositoryCache(const Settings& settings, const HubAddress& address);

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blob(const ListedFile& file) const { return folder_ / "blobs" / file.etag(); }
  std::filesystem::path partial_blob(const ListedFile& file) const { return blob(file) += ".incomplete"; }

  // What is missing or damaged reads as absent.
  std::optional<std::string> read_ref(const std::string& revision) const;
  std::optional<Listing> read_listing(const std::string& commit) const;
  /// The files that lie in a snapshot, without digests.
  Listing list_snapshot(const std::string& commit) const;

  // These only save later requests, so they do nothing where they cannot write.
  void write_ref(const std::string& revision, const std::string& commit) const;
  void write_listing(const std::string& commit, const Listing& listing) const;

  bool is_writable() const;
  /// Waits for the lock on an etag or a commit, which lasts until the file is closed. Throws a ConfigError if the cache
  /// is not writable.
  File lock(const std::string& name, const std::function<void()>& on_wait) const;
  /// Makes a file whose blob is complete appear in a snapshot.
  void link(const std::string& commit, const std::string& path, const ListedFile& file) const;

 private:
  std::filesystem::path listing_file(const std::string& commit) const { return folder_ / "trees" / (commit + ".json"); }

  std::filesystem::path root_;
  std::filesystem::path folder_;
  std::chrono::milliseconds patience_;
};

/// The size of what a path leads to, or -1 if that is no file.
int64_t size_on_disk(const std::filesystem::path& path);

}  // namespace braid::hub
