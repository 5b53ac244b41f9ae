#include "comm/nccl/connection.h"

#include <chrono>

namespace braid::nccl {

using namespace std::chrono_literals;

ncclResult_t Connection::use(const Use& call) {
  const std::lock_guard lock(handle_mutex_);
  return ended_ ? ncclInvalidUsage : call(handle_);
}

ncclResult_t Connection::state() {
  if (ended_) return ncclSuccess;
  const std::unique_lock lock(handle_mutex_, 100ms);
  if (!lock) return ncclInProgress;
  if (ended_ || handle_ == nullptr) return ncclSuccess;
  ncclResult_t state = ncclSuccess;
  const ncclResult_t status = ncclCommGetAsyncError(handle_, &state);
  return status == ncclSuccess ? state : status;
}

void Connection::destroy() {
  const std::lock_guard lock(handle_mutex_);
  if (!ended_.exchange(true)) ncclCommDestroy(handle_);
}

void Connection::abort() {
  if (ended_.exchange(true)) return;
  // Calls are brief, so one that stays inside NCCL is stuck behind a transfer, and only the abort can free it.
  if (handle_mutex_.try_lock_for(2s)) handle_mutex_.unlock();
  if (handle_ != nullptr) ncclCommAbort(handle_);
}

void Connection::count_call(std::span<const int> peers) {
  const std::lock_guard lock(count_mutex_);
  if (peers.empty()) ++collectives_;
  for (const int peer : peers) ++transfers_[peer];
}

int64_t Connection::calls_with(int peer) const {
  const std::lock_guard lock(count_mutex_);
  const auto entry = transfers_.find(peer);
  return collectives_ + (entry == transfers_.end() ? 0 : entry->second);
}

}  // namespace braid::nccl
