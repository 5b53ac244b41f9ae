#pragma once

#include <functional>

#include <braid/core/device.h>

namespace braid::cpu {

/// The threads that kernels run on, and their scratch memory. One kernel uses them at a time.
class Workers {
 public:
  /// With `poisoned`, scratch holds NaN whenever it is handed out.
  Workers(int threads, bool poisoned) : threads_(threads), poisoned_(poisoned) {}

  int threads() const { return threads_; }

  /// Runs a kernel on this thread with denormals flushed to zero, since many processors take a hundred cycles over
  /// each. Afterwards the host program has its own setting back.
  static void run(const std::function<void()>& kernel);

  /// Cuts `count` items, each worth about `cost` element operations, into at most one run for each worker.
  /// Little work stays on this thread. `body` must not throw.
  void share(int64_t count, int64_t cost, const std::function<void(Range items, int worker)>& body) const;
  /// As share(), but each worker takes the next item when it is free, so a slow core holds up no other. The body may
  /// throw, and may call other kernels, which stay on its thread if they are given `alone`.
  void share_apart(int64_t count, int64_t cost,
                   const std::function<void(const Workers& alone, int64_t item, int worker)>& body) const;

  /// Aligned and uninitialised, and valid until the next call. The memory behind it only grows.
  template <class T = float>
  T* scratch(int64_t count) {
    return reinterpret_cast<T*>(reserve(count * int64_t{sizeof(T)}));
  }

 private:
  std::byte* reserve(int64_t bytes);

  int threads_;
  bool poisoned_;
  Memory scratch_;
  int64_t capacity_ = 0;
};

}  // namespace braid::cpu
