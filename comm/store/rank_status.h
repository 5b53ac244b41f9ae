#pragma once

#include <span>
#include <string>

#include <braid/comm/activity.h>

namespace braid {

/// What is known of a rank when the job fails.
struct RankStatus {
  enum class State : std::uint8_t { ended, silent, absent, running };

  int rank = 0;
  State state = State::absent;
  std::string host;
  Activity activity;

  bool lost() const { return state == State::ended || state == State::silent; }
  bool waits() const { return state == State::running && !activity.waiting.empty(); }
};

/// Lines to follow the cause of a fault, each after a line break. First come the ranks that have ended, fallen silent
/// or wait for nobody, with their hosts and last calls, and then the calls that the others wait in.
std::string describe_ranks(std::span<const RankStatus> statuses);

}  // namespace braid
