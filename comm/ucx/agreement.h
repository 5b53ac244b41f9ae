#pragma once

#include <deque>
#include <string>
#include <vector>

#include "comm/ucx/link.h"

namespace braid::ucx {

/// What a member does with one peer: a collective, or one transfer of an exchange. It travels as it is.
struct Intent {
  enum class Kind : std::uint8_t { all_reduce, reduce_scatter, all_gather, broadcast, barrier, send, receive, close };

  Kind kind = Kind::barrier;
  DType dtype = DType::f32;
  std::uint16_t last = 0;  ///< Whether this ends the call's intents for that peer.
  int32_t root = 0;
  int64_t count = 0;

  /// Such as "all_reduce of 1024 fp32".
  std::string describe() const;
};

/// Checks that members make matching calls, which would otherwise hang or give wrong data.
///
/// Each call announces its intents ahead of its data, so that costs no round. A call goes on only once all of them are
/// matched, and so a send waits for its receive at any size, as it does under NCCL.
class Agreement {
 public:
  explicit Agreement(Link& link) : link_(link), peers_(link.size()) {}

  /// Begins a call, with its intents by member.
  void announce(const std::vector<std::vector<Intent>>& intents);
  /// True once the call is matched. Throws a CommError that shows both calls if it never can be.
  bool test();
  /// The world ranks that test() waits for.
  std::vector<int> awaited() const;

 private:
  struct Peer {
    std::vector<Intent> announced;  // read by the sends
    std::deque<Intent> ours;        // not yet matched
    std::deque<Intent> theirs;      // not yet matched, all of one call
    Intent arriving;
    Batch arrival;
    bool listening = false;
  };

  bool settle(int member);
  bool listen(int member);
  [[noreturn]] void mismatch(int member, const Intent& ours, const Intent& theirs) const;

  Link& link_;
  std::vector<Peer> peers_;
  Batch sends_;
};

}  // namespace braid::ucx
