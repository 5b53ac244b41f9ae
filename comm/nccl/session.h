#pragma once

#include <thread>

#include <braid/comm/world.h>
#include "comm/nccl/call_log.h"
#include "kernels/cuda/gpu.h"

namespace braid::nccl {

/// A rank's connections, which fail together: a failure goes to the GPU's Health, and all of them are aborted.
///
/// The thread that drives the GPU cannot be relied on for that. Once the queues behind a stuck transfer are full, it
/// blocks in whichever CUDA call comes next. So a watchdog thread keeps the deadlines. It never calls CUDA, whose locks
/// the blocked thread may hold, and an observer thread follows the GPU for it.
class Session {
 public:
  Session(cuda::Gpu& gpu, World world);
  /// Aborts whatever close() has not ended.
  ~Session();

  /// Collective over the group's members.
  Connection& open(const Group& group);

  using Launch = std::function<ncclResult_t(ncclComm_t, cudaStream_t)>;
  /// Returns once NCCL has put the call on the stream. After a failure it does nothing, and synchronize() throws.
  void enqueue(Stream& stream, const Call& call, const Launch& launch);

  /// Collective. Finishes all calls and destroys all connections, unless something fails.
  void close() noexcept;

 private:
  using Connections = std::vector<std::shared_ptr<Connection>>;

  Connections connections() const;
  bool complete(const Call& call, const Connection::Use& start);
  void check_connections() const;
  void poll();

  void observe(const std::stop_token& stop);
  void guard(const std::stop_token& stop);

  int gpu_index_;
  cuda::Health& health_;
  World world_;
  mutable std::mutex mutex_;  // guards connections_
  Connections connections_;
  CallLog call_log_;
  bool unchecked_ = false;  // whether calls were made since poll() last saw all end well
  std::shared_ptr<void> watch_;
  std::jthread observer_;
  std::jthread watchdog_;
};

}  // namespace braid::nccl
