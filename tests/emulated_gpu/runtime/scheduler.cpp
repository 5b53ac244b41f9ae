#include "tests/emulated_gpu/runtime/scheduler.h"

#include <algorithm>
#include <utility>

namespace braid::emulated {

void Scheduler::push(const std::shared_ptr<Queue>& queue, Task task) {
  if (queue->waiting.empty()) busy_.push_back(queue);
  queue->waiting.push_back(std::move(task));
  ++queue->pushed;
  ++pushed_;
}

Progress Scheduler::run_one() {
  Progress best = Progress::blocked;
  for (auto entry = busy_.begin(); entry != busy_.end(); ++entry) {
    Queue& queue = **entry;
    const Progress progress = queue.waiting.front()();
    if (progress == Progress::finished) {
      queue.waiting.pop_front();
      ++queue.finished;
      if (queue.waiting.empty()) busy_.erase(entry);
    }
    if (progress >= Progress::advanced) return progress;
    best = std::max(best, progress);
  }
  return best;
}

// Priorities change only with new work, so they do not depend on how often the host polls.
Progress Scheduler::run(const std::function<bool()>& done) {
  if (std::exchange(shuffled_at_, pushed_) != pushed_) std::ranges::shuffle(busy_, random_);
  Progress best = Progress::blocked;
  while (!done()) {
    const Progress progress = run_one();
    best = std::max(best, progress);
    if (progress < Progress::advanced) break;
  }
  return best;
}

}  // namespace braid::emulated
