#pragma once

#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

namespace braid::cuda {

/// What a wait for the GPU polls beside its stream. A transfer whose peer has died never ends, and CUDA has no timeout.
class Health {
 public:
  /// Throws on a failure or a missed deadline, after making sure that its work will leave the streams.
  using Check = std::function<void()>;

  /// The check is polled, on the thread that drives the device, until the result is destroyed.
  [[nodiscard]] std::shared_ptr<void> watch(Check check) {
    const auto entry = checks_.insert(checks_.end(), std::move(check));
    return {&*entry, [this, entry](void*) { checks_.erase(entry); }};
  }

  /// Keeps the first failure. Any thread may call these two.
  void fail(const std::exception_ptr& failure) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = failure;
  }
  std::exception_ptr failure() const {
    const std::lock_guard lock(mutex_);
    return failure_;
  }

  /// Throws the first failure.
  void poll() {
    try {
      for (const Check& check : checks_) check();
    } catch (...) {
      fail(std::current_exception());
    }
    if (const std::exception_ptr first = failure()) std::rethrow_exception(first);
  }

 private:
  std::list<Check> checks_;
  mutable std::mutex mutex_;
  std::exception_ptr failure_;
};

}  // namespace braid::cuda
