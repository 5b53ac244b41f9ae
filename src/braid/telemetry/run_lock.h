#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "braid/core/file.h"

namespace braid {

/// Keeps two jobs from sharing a run's folder. It is the kernel's lock, so it ends with its process, however that ends.
class RunLock {
 public:
  /// Creates the folder if need be. Throws a ConfigError that names the holder, unless that lets go within a moment,
  /// or within `patience` if it has the same `job` id: an earlier attempt that has yet to notice its end.
  RunLock(const std::filesystem::path& folder, const std::string& job, std::chrono::duration<double> patience);

  /// Random, and written in the lock's file.
  const std::string& token() const { return token_; }
  /// Whether this machine sees the folder that has a lock with this token.
  static bool shows(const std::filesystem::path& folder, const std::string& token);

 private:
  File file_;
  std::string token_;
};

}  // namespace braid
