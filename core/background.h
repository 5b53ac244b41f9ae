#pragma once

#include <thread>
#include <vector>

#include <braid/core/device.h>

namespace braid {

/// Threads for work that blocks, such as reading a file, and that a stream waits for.
class Background {
 public:
  explicit Background(int threads);
  /// Finishes the work that streams have handed in. A call that a stream makes later fails it.
  ~Background();

  /// For Stream::call_host(). What `work` throws fails the stream.
  HostCall call(std::function<void()> work) const;

 private:
  class Queue;

  std::shared_ptr<Queue> queue_;  // shared with the calls, which a stream may keep for longer
  std::vector<std::jthread> threads_;
};

}  // namespace braid
