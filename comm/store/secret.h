#pragma once

#include <string>

namespace braid {

inline constexpr const char* secret_variable = "BRAID_JOB_SECRET";
/// In the user's home.
inline constexpr const char* secret_file = ".braid-job-secret";

/// What the nodes of a job prove to each other that they know. It is never empty, and never part of a message.
struct Secret {
  std::string value;
  /// Where it came from, and how to give the other nodes the same.
  std::string advice;
};

/// The variable if it is set, or else the file, which is made on first use. Any number of nodes that share a home may
/// do that at once. Throws a ConfigError if the secret is short, if other users could know it, or if there is no home.
Secret job_secret();

}  // namespace braid
