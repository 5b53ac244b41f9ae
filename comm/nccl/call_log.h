#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include <nccl.h>

#include <braid/comm/activity.h>
#include <braid/comm/communicator.h>
#include <braid/comm/world.h>
#include "comm/stopwatch.h"
#include "kernels/cuda/runtime.h"

namespace braid::nccl {

inline bool is_error(ncclResult_t status) { return status != ncclSuccess && status != ncclInProgress; }

/// One of NCCL's communicators. NCCL lets only one thread at a time use it, and this sees to that.
class Connection {
 public:
  /// `id` is the ncclUniqueId's bytes, and `rank` is within the group.
  Connection(Group group, int rank, std::string id) : group_(std::move(group)), rank_(rank), id_(std::move(id)) {}

  const Group& group() const { return group_; }
  int rank() const { return rank_; }
  const std::string& id() const { return id_; }

  using Use = std::function<ncclResult_t(ncclComm_t& handle)>;
  /// Makes an NCCL call, unless the connection has ended.
  ncclResult_t use(const Use& call);
  /// How the last call went, or a later asynchronous error. ncclInProgress while another thread is stuck in a call.
  ncclResult_t state();

  /// The first of these two ends the connection. Both may block for ever.
  void destroy();
  void abort();
  bool ended() const { return ended_; }

  /// Notes a transfer with each of these world ranks, or a collective if there are none.
  void count_call(std::span<const int> peers);
  /// The collectives and transfers so far that involve this world rank. It arrives at the same number.
  int64_t calls_with(int peer) const;

 private:
  Group group_;
  int rank_;
  std::string id_;

  std::timed_mutex handle_mutex_;
  ncclComm_t handle_ = nullptr;
  std::atomic<bool> ended_ = false;

  mutable std::mutex count_mutex_;
  int64_t collectives_ = 0;
  std::map<int, int64_t> transfers_;
};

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

/// A flight recorder, as in PyTorch: the calls that have not finished, and how long it is since any of them moved. Any
/// thread may use it, and CUDA is never called under its lock, so stall() and empty() answer even while the driver is
/// stuck.
class CallLog {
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

// NCCL knows of no deadline and names no rank. These find the cause through the store, and make it the job's fault.

/// Throws a CommError if the job has a fault, or the stalled calls can never finish or have missed the deadline.
void check_peers(const World& world, const CallLog::Stall& stall);

/// The error to throw after NCCL has reported one. It may wait briefly to hear of a peer's death.
CommError explain(const World& world, const Group& group, ncclResult_t status);

}  // namespace braid::nccl
