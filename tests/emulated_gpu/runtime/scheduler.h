#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <random>
#include <vector>

namespace braid::emulated {

/// What came of trying a task. It is tried again until it has finished.
enum class Progress : std::uint8_t {
  blocked,  ///< By another stream or another rank.
  held,     ///< By a host thread.
  advanced,
  finished
};

using Task = std::function<Progress()>;

/// A stream's work.
struct Queue {
  int device = 0;
  std::deque<Task> waiting;
  uint64_t pushed = 0;
  uint64_t finished = 0;
  uint64_t polled_at = 0;  ///< Scheduler::pushed() when the host last asked about it.
};

/// The first `position` tasks of a queue, which it keeps alive.
struct Mark {
  std::shared_ptr<Queue> queue;
  uint64_t position = 0;

  bool reached() const { return !queue || queue->finished >= position; }
};

/// Runs streams as late as events allow. They get random priorities, and each runs only while all above it are
/// blocked, so code that lacks a wait reads too early or overwrites too early.
class Scheduler {
 public:
  explicit Scheduler(uint64_t seed) : random_(seed) {}

  void push(const std::shared_ptr<Queue>& queue, Task task);
  uint64_t pushed() const { return pushed_; }
  bool idle() const { return busy_.empty(); }

  /// Runs tasks until `done` holds or none can move, and returns the best that came of any.
  Progress run(const std::function<bool()>& done);

  std::mt19937_64& random() { return random_; }

 private:
  Progress run_one();

  std::mt19937_64 random_;
  std::vector<std::shared_ptr<Queue>> busy_;  // by falling priority
  uint64_t pushed_ = 0;
  uint64_t shuffled_at_ = 0;
};

}  // namespace braid::emulated
