#pragma once

#include <deque>
#include <functional>

#include "comm/stopwatch.h"
#include "comm/ucx/agreement.h"
#include "comm/ucx/routine.h"

namespace braid::ucx {

struct Call {
  std::vector<std::vector<Intent>> intents;  ///< By member.
  std::function<Routine(Link&)> algorithm;
  Completion completion;
  std::string purpose;
  const Group* group = nullptr;  ///< Set by the queue.

  std::string describe() const;
};

/// Runs one communicator's calls, one after another. Only the progress thread uses it.
class CallQueue {
 public:
  explicit CallQueue(Link link) : link_(std::move(link)), agreement_(link_) {}

  const Link& link() const { return link_; }
  bool empty() const { return calls_.empty(); }
  void push(Call call);

  /// Takes the first call's next step if it can, and says whether it did. After its last, the call is completed and
  /// moved to the end of `finished`.
  bool advance(std::deque<Call>& finished);
  /// Completes all calls with a failure. The worker must never make progress again.
  void fail(const std::exception_ptr& failure);

  /// What the first call waits for: the world ranks, since when, and in words.
  std::vector<int> awaited() const;
  Seconds waited() { return wait_.elapsed(); }
  std::string describe() const { return calls_.front().describe(); }

 private:
  bool agreed();

  Link link_;
  Agreement agreement_;
  std::deque<Call> calls_;
  std::optional<Routine> routine_;  // the first call's, once that has started
  bool agreed_ = false;
  Stopwatch wait_;
};

}  // namespace braid::ucx
