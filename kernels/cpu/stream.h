#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <random>
#include <variant>
#include <vector>

#include <braid/core/device.h>

namespace braid::cpu {

/// Runs the CPU device's streams without threads of its own.
///
/// Computation runs on the thread that drives the device. Waits and host calls are also advanced by whichever thread
/// completes a host call, so one transfer starts the next while that thread computes.
///
/// With a `late_seed` nothing runs before synchronize(). Streams then get random priorities, and each runs only while
/// all above it are blocked: as late as events allow. Code that lacks a wait sees stale data, as it would on a GPU.
class Scheduler {
 public:
  /// The first `position` tasks of a queue.
  struct Mark {
    size_t queue;
    uint64_t position;
  };
  using Work = std::function<void()>;
  using Task = std::variant<Work, HostCall, Mark>;  // a Mark is waited for

  explicit Scheduler(std::optional<uint64_t> late_seed);
  /// Lets a thread that completed the last host call leave first.
  ~Scheduler();

  size_t add_queue();
  void push(size_t queue, Task task);
  Mark mark(size_t queue);
  void synchronize(size_t queue);

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;

  struct Queue {
    std::deque<Task> waiting;
    uint64_t pushed = 0;
    uint64_t finished = 0;
    bool busy = false;  // a task has started and not finished
    Clock::time_point started;
  };

  bool reached(Mark mark) const { return queues_[mark.queue].finished >= mark.position; }
  bool ready(const Queue& queue) const;
  void start(Lock& lock, Queue& queue);
  void finish(Queue& queue, const std::exception_ptr& failure);
  void advance_transfers(Lock& lock);
  bool run_eagerly(Lock& lock);
  bool run_late(Lock& lock);
  void run_until(Lock& lock, Mark mark);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Queue> queues_;
  std::exception_ptr failure_;
  bool advancing_ = false;
  std::optional<std::mt19937_64> late_;
  std::vector<size_t> priorities_;
};

/// What an Event holds.
struct CpuEvent {
  Scheduler::Mark mark;
  std::chrono::steady_clock::time_point time;  ///< Of a stamp, once the stream has got there.

  static const CpuEvent& of(const Event& event) { return *static_cast<const CpuEvent*>(event.get()); }
};

class CpuStream final : public Stream {
 public:
  explicit CpuStream(Scheduler& scheduler) : scheduler_(scheduler), queue_(scheduler.add_queue()) {}

  /// Queues a computation. It may run much later, so it captures by value.
  void launch(Scheduler::Work work) { scheduler_.push(queue_, std::move(work)); }

  Event record() override;
  Event stamp() override;
  void wait(const Event& event) override;
  void copy(Tensor to, Tensor from) override;
  void upload(Tensor to, const void* from) override;
  void download(void* to, Tensor from) override;
  void call_host(HostCall call) override { scheduler_.push(queue_, std::move(call)); }
  void synchronize() override { scheduler_.synchronize(queue_); }

 private:
  void copy_bytes(void* to, const void* from, int64_t bytes);

  Scheduler& scheduler_;
  size_t queue_;
};

}  // namespace braid::cpu
