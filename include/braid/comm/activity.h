#pragma once

#include <string>
#include <string_view>

namespace braid {

/// A rank's record of its recent calls, in words. It travels with the heartbeats, so it outlives the rank.
struct Activity {
  static constexpr size_t kept_calls = 3;

  std::string waiting;   ///< The calls that have begun and not finished.
  std::string finished;  ///< The last `kept_calls` that have, the oldest first.

  void add_waiting(std::string_view call) { waiting.append(waiting.empty() ? "" : " and ").append(call); }
  void add_finished(std::string_view call) { finished.append(finished.empty() ? "" : ", then ").append(call); }
};

}  // namespace braid
