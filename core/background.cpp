#include "core/background.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include <braid/core/error.h>

namespace braid {

class Background::Queue {
 public:
  struct Task {
    std::function<void()> work;
    Completion done;
  };

  bool push(Task task) {
    const std::scoped_lock lock(mutex_);
    if (closed_) return false;
    tasks_.push_back(std::move(task));
    changed_.notify_one();
    return true;
  }

  /// Empty once the queue is closed and drained.
  std::optional<Task> pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || !tasks_.empty(); });
    if (tasks_.empty()) return std::nullopt;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool closed_ = false;
};

Background::Background(int threads) : queue_(std::make_shared<Queue>()) {
  const auto serve = [queue = queue_] {
    while (const auto task = queue->pop()) {
      std::exception_ptr failure;
      try {
        task->work();
      } catch (...) {
        failure = std::current_exception();
      }
      task->done(failure);
    }
  };
  for (int i = 0; i < threads; ++i) threads_.emplace_back(serve);
}

Background::~Background() { queue_->close(); }

HostCall Background::call(std::function<void()> work) const {
  return [queue = queue_, work = std::move(work)](const Completion& done) {
    if (!queue->push({work, done})) done(std::make_exception_ptr(Error("the rank is shutting down")));
  };
}

}  // namespace braid
