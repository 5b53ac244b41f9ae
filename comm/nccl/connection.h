#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include <nccl.h>

#include <braid/comm/communicator.h>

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

}  // namespace braid::nccl
