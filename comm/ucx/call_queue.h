#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "comm/stopwatch.h"
#include "comm/ucx/link.h"

namespace braid::ucx {

/// What a member does with one peer: a collective, or one transfer of an exchange. It travels as it is.
struct Signature {
  enum class Kind : std::uint8_t { all_reduce, reduce_scatter, all_gather, broadcast, barrier, send, receive, close };

  Kind kind = Kind::barrier;
  DType dtype = DType::f32;
  std::uint16_t last = 0;  ///< Whether this ends the call's signatures for that peer.
  int32_t root = 0;
  int64_t count = 0;

  /// Such as "all_reduce of 1024 fp32".
  std::string describe() const;
};

/// Checks that members make matching calls, which would otherwise hang or give wrong data.
///
/// Each call announces its signatures ahead of its data, so that costs no round. A call goes on only once all of them
/// are matched, and so a send waits for its receive at any size, as it does under NCCL.
class CallMatcher {
 public:
  explicit CallMatcher(Link& link) : link_(link), peers_(link.size()) {}

  /// Begins a call, with its signatures by member.
  void announce(const std::vector<std::vector<Signature>>& signatures);
  /// True once the call is matched. Throws a CommError that shows both calls if it never can be.
  bool test();
  /// The world ranks that test() waits for.
  std::vector<int> awaited() const;

 private:
  struct Peer {
    std::vector<Signature> announced;  // read by the sends
    std::deque<Signature> ours;        // not yet matched
    std::deque<Signature> theirs;      // not yet matched, all of one call
    Signature arriving;
    Batch arrival;
    bool listening = false;
  };

  bool settle(int member);
  bool listen(int member);
  [[noreturn]] void mismatch(int member, const Signature& ours, const Signature& theirs) const;

  Link& link_;
  std::vector<Peer> peers_;
  Batch sends_;
};

struct Call {
  std::vector<std::vector<Signature>> signatures;  ///< By member.
  std::function<Routine(Link&)> algorithm;
  Completion completion;
  std::string purpose;
  const Group* group = nullptr;  ///< Set by the queue.

  std::string describe() const;
};

/// Runs one communicator's calls, one after another. Only the progress thread uses it.
class CallQueue {
 public:
  explicit CallQueue(Link link) : link_(std::move(link)), matcher_(link_) {}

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
  bool matched();

  Link link_;
  CallMatcher matcher_;
  std::deque<Call> calls_;
  std::optional<Routine> routine_;  // the first call's, once that has started
  bool matched_ = false;
  Stopwatch wait_;
};

}  // namespace braid::ucx
