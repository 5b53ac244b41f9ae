#pragma once

#include <mutex>
#include <thread>

#include <braid/comm/world.h>
#include "comm/descriptor.h"
#include "comm/ucx/call_queue.h"

namespace braid::ucx {

/// The thread that owns the worker and runs all communicators' calls beside the computation. It sleeps whenever no
/// message moves, also in the middle of a call, since it may share a core with that computation.
class Progress {
 public:
  /// Both the worker and the queues must last until stop().
  Progress(World world, Worker& worker);

  /// From any thread. After a failure or stop() the call fails at once, and `queue` is not touched.
  void submit(CallQueue* queue, Call call);
  bool failed() const;
  /// Fails the unfinished calls, and returns when the thread has ended. True if there were none.
  bool stop();

 private:
  struct Submission {
    CallQueue* queue;
    Call call;
  };

  void run(const std::stop_token& stop);
  void serve(const std::stop_token& stop);
  bool accept();
  bool advance();
  bool sleep(Seconds idle);
  void record_activity();
  void check_peers();

  World world_;
  Worker& worker_;
  Doorbell doorbell_;
  std::vector<CallQueue*> active_;  // those with calls
  std::deque<Call> finished_;       // the last few
  bool recorded_ = true;            // whether the world knows of all that has happened
  bool ended_idle_ = false;

  mutable std::mutex mutex_;  // guards the next three
  std::vector<Submission> submitted_;
  bool sleeping_ = false;
  std::exception_ptr failure_;

  std::jthread thread_;
};

}  // namespace braid::ucx
