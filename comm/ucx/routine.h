#pragma once

#include <coroutine>
#include <utility>

#include "comm/ucx/link.h"

namespace braid::ucx {

/// A coroutine that posts messages and suspends with `co_await batch`. This lets an algorithm read from top to bottom
/// while one thread runs many of them.
class Routine {
 public:
  struct promise_type {
    Batch* awaited = nullptr;

    Routine get_return_object() { return Routine(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always await_transform(Batch& batch) {
      awaited = &batch;
      return {};
    }
    void return_void() {}
    void unhandled_exception() { throw; }
  };

  Routine(Routine&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Routine() {
    if (handle_) handle_.destroy();
  }

  /// Starts it, or goes on once the awaited batch has finished.
  void resume() {
    handle_.promise().awaited = nullptr;
    handle_.resume();
  }
  /// Null before the start and after the end.
  Batch* awaited() const { return handle_.promise().awaited; }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Routine(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace braid::ucx
