#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace braid {

struct Span {
  enum class Kind : std::uint8_t {
    work,  ///< A named range on the compute stream, such as a pipeline action. It includes the waits in it.
    wait,  ///< The compute stream waits for `stream`.
    call,  ///< A collective, transfer or copy on `stream`.
  };

  Kind kind;
  std::string name;
  std::string stream;
  /// Of a call that may cross pipeline stages, or a wait for one: a name that it has on all ranks that take part.
  std::string meeting;
  std::int64_t bytes = 0;
  double begin = 0;  ///< Seconds into the step.
  double end = 0;
};

/// One rank's step, as stamps on its streams saw it.
struct RankTimeline {
  std::string clock;  ///< The same on ranks that read one clock.
  double start = 0;   ///< In seconds on that clock.
  double seconds = 0;
  std::map<std::string, double> waited;  ///< The sum of the waits for each stream.
  std::vector<Span> spans;               ///< In the order that they were queued.
};

}  // namespace braid
