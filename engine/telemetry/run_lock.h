#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>

#include "io/file.h"

namespace braid {

/// Keeps two jobs from sharing a run's folder.
///
/// The kernel's lock ends with its process, however that ends, but some file systems have none and others have one for
/// each machine. So the holder also keeps renewing a lease, which another job takes over only once it has watched it
/// stand still for a whole term. No clock is compared with another machine's.
class RunLock {
 public:
  using Seconds = std::chrono::duration<double>;

  /// Creates the folder if need be. Throws a ConfigError that names the holder, unless that lets go within a moment,
  /// or within `patience` if it has the same `job` id: an earlier attempt that has yet to notice its end.
  RunLock(const std::filesystem::path& folder, const std::string& job, Seconds patience, Seconds term = Seconds(20));
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  ~RunLock();

  /// Throws if another job has taken over, as it may while this one is suspended. Cheap, and for any thread.
  void require_held() const;

  /// Random, and written in the lease.
  const std::string& token() const { return token_; }
  /// Whether this machine sees the folder that has a lease with this token.
  static bool shows(const std::filesystem::path& folder, const std::string& token);

 private:
  using Clock = std::chrono::steady_clock;

  void take_lease(const std::string& job, const std::string& kernel, Seconds patience);
  void renew(const std::stop_token& stop);

  std::filesystem::path folder_;
  Seconds term_;
  std::string token_;
  File lock_;  // never read, since SMB forbids that through another descriptor
  std::optional<File> lease_;
  mutable std::atomic<Clock::time_point> confirmed_ = Clock::now();
  std::jthread renewer_;
};

}  // namespace braid
