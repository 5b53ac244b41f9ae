#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace braid {

/// Runs tasks on threads, and hands their results to the caller's thread in the order of the tasks. Only a few for each
/// thread are under way, which bounds the memory.
template <class Result>
class OrderedWorkers {
 public:
  OrderedWorkers(int threads, std::function<void(Result)> take) : take_(std::move(take)) {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }

  /// Like finish(), it throws what an earlier task threw.
  void add(std::packaged_task<Result()> task) {
    if (results_.size() >= 3 * threads_.size()) take_oldest();
    results_.push_back(task.get_future());
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(task));
    added_.notify_one();
  }

  void finish() {
    while (!results_.empty()) take_oldest();
  }

 private:
  void take_oldest() {
    take_(results_.front().get());
    results_.pop_front();
  }

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (added_.wait(lock, stop, [&] { return !waiting_.empty(); }) && !stop.stop_requested()) {
      std::packaged_task<Result()> task = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::function<void(Result)> take_;
  std::deque<std::future<Result>> results_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::packaged_task<Result()>> waiting_;  // under the mutex
  std::vector<std::jthread> threads_;                 // last, so that they end first
};

}  // namespace braid
