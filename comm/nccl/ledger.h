#pragma once

#include <deque>
#include <optional>

#include <braid/comm/activity.h>
#include "comm/nccl/connection.h"
#include "comm/stopwatch.h"
#include "kernels/cuda/runtime.h"

namespace braid::nccl {

struct Call {
  Connection* connection;
  std::string_view name;
  Tensor tensor;           ///< Only its size and type matter.
  std::vector<int> peers;  ///< A world rank for each transfer. Empty in a collective.
  std::string purpose;

  /// The world ranks that it needs.
  std::span<const int> ranks() const { return peers.empty() ? connection->group().members : peers; }
  /// Such as "all_reduce of 1024 fp32 in group 'data'".
  std::string describe() const;
};

/// The calls that have not finished, and how long it is since any of them moved. Any thread may use it, and CUDA is
/// never called under its lock, so stall() and empty() answer even while the driver is stuck.
class Ledger {
 public:
  using Mark = cuda::Owner<cudaEvent_t, cudaEventDestroy>;

  /// The call that the host waits in, if any.
  void set_host_call(std::optional<Call> call);

  Mark mark(cudaStream_t stream);
  /// A call that is on a stream, between two marks.
  void add(Call call, Mark before, Mark after);
  /// Asks the GPU how far it has got, unless another thread is asking.
  void update();

  bool empty() const;

  struct Stall {
    std::vector<Call> calls;  ///< Those that have begun. The rest wait for them or for computation, not for a peer.
    Seconds duration;
  };
  /// Call it at least once a second.
  Stall stall();
  Activity activity() const;

 private:
  struct Entry {
    Call call;
    Mark before;
    Mark after;
    bool begun = false;
  };

  std::vector<Call> begun_calls() const;

  std::mutex updating_;       // its holder alone removes entries
  mutable std::mutex mutex_;  // guards all below
  std::optional<Call> host_call_;
  std::map<const Connection*, std::deque<Entry>> queues_;
  std::deque<Call> finished_;  // the last few
  std::vector<Mark> spare_;
  Stopwatch still_;
};

}  // namespace braid::nccl
