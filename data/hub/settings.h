#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace braid::hub {

/// What the environment says, read as the hub's Python client reads it. docs/hub.md lists the variables.
struct Settings {
  std::string endpoint;  ///< Without a slash at its end.
  std::filesystem::path cache;
  bool offline = false;
  std::string token;         ///< Empty if there is none.
  std::string token_source;  ///< The variable or file, which messages name instead.
  /// How long the hub may stay silent, when it is asked about a repository and when it sends a file.
  std::chrono::seconds lookup_timeout{10};
  std::chrono::seconds download_timeout{10};
  /// Before the first retry. It doubles up to eight times this.
  std::chrono::milliseconds retry_wait{1000};
  /// How long another process may hold a lock in the cache without writing anything.
  std::chrono::milliseconds patience = std::chrono::minutes(20);

  static Settings from_environment();
};

}  // namespace braid::hub
