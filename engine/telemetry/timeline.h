#pragma once

// What the profiler records on one rank. The wrappers of timed.h put stamps on the device's streams, a StepRecorder
// turns them into spans, and analysis.h sets the spans of all ranks against each other.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <braid/core/device.h>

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
  std::string call_id;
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

/// Collects the stamps of one step while it is being queued, and reads them once it has run.
class StepRecorder {
 public:
  /// The step starts now, and the device is idle.
  explicit StepRecorder(Device& device);

  /// Starts a span where `stream` now stands. Spans nest.
  void open(Stream& stream, Span span);
  void close(Stream& stream);

  /// The `call_id` of this rank's next call among the ranks that `group_key` stands for.
  std::string next_call_id(const std::string& group_key);
  /// Notes that the event marks the last call on a stream of this name.
  void note_source(const Event& event, const std::string& stream);
  /// Has the compute stream wait, and puts that down to the event's source.
  void wait(const Event& event);
  /// The step ends here, unless this is called again.
  void mark_end() { end_ = device_.compute().stamp(); }

  /// Call it once the device has got to the end.
  RankTimeline read() const;

 private:
  struct Entry {
    Span span;
    Event begin;
    Event end;
  };

  Device& device_;
  double start_time_;
  Event start_;
  Event end_;
  std::vector<Entry> entries_;
  std::vector<size_t> open_;
  std::map<std::string, int> call_counts_;    // so far, by `group_key`
  std::map<std::string, size_t> last_calls_;  // by stream
  std::map<Event, size_t> sources_;           // the call that an event marks
};

}  // namespace braid
