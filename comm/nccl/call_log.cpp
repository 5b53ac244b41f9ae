#include "comm/nccl/call_log.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include <fmt/core.h>

#include "comm/arguments.h"

namespace braid::nccl {
namespace {

using namespace std::chrono_literals;

// NCCL sees a broken socket sooner than the store reports why it broke.
constexpr Seconds news_delay{2};

std::string name_peers(const Call& call) {
  if (call.peers.empty()) return "the other members";
  std::string names;
  for (const int rank : std::set(call.peers.begin(), call.peers.end())) {
    names += fmt::format("{}rank {}", names.empty() ? "" : ", ", rank);
  }
  return names;
}

bool passed(const CallLog::Mark& mark) {
  const cudaError_t status = cudaEventQuery(mark.get());
  if (status != cudaErrorNotReady) cuda::check(status, "finish the queued work");
  return status == cudaSuccess;
}

}  // namespace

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

std::string Call::describe() const {
  const std::string size = tensor.empty() ? "" : fmt::format(" of {} {}", tensor.count(), name_of(tensor.dtype));
  return describe_call(std::string(name) + size, connection->group(), purpose);
}

void CallLog::set_host_call(std::optional<Call> call) {
  const std::lock_guard lock(mutex_);
  host_call_ = std::move(call);
  still_ = {};
}

CallLog::Mark CallLog::mark(cudaStream_t stream) {
  Mark mark;
  if (const std::lock_guard lock(mutex_); !spare_.empty()) {
    mark = std::move(spare_.back());
    spare_.pop_back();
  }
  if (!mark) {
    cudaEvent_t event = nullptr;
    cuda::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    mark.reset(event);
  }
  cuda::check(cudaEventRecord(mark.get(), stream), "record an event");
  return mark;
}

void CallLog::add(Call call, Mark before, Mark after) {
  const std::lock_guard lock(mutex_);
  std::deque<Entry>& queue = queues_[call.connection];
  queue.push_back({std::move(call), std::move(before), std::move(after)});
}

void CallLog::update() {
  const std::unique_lock updating(updating_, std::try_to_lock);
  if (!updating) return;
  std::unique_lock lock(mutex_);
  for (auto& [connection, queue] : queues_) {
    while (!queue.empty()) {
      Entry& first = queue.front();  // stays in place while others are added
      lock.unlock();
      const bool moved = passed(first.begun ? first.after : first.before);
      lock.lock();
      if (!moved) break;
      still_ = {};
      if (!std::exchange(first.begun, true)) continue;
      spare_.push_back(std::move(first.before));
      spare_.push_back(std::move(first.after));
      finished_.push_back(std::move(first.call));
      if (finished_.size() > Activity::kept_calls) finished_.pop_front();
      queue.pop_front();
    }
  }
}

bool CallLog::empty() const {
  const std::lock_guard lock(mutex_);
  return !host_call_ && std::ranges::all_of(queues_, [](const auto& queue) { return queue.second.empty(); });
}

CallLog::Stall CallLog::stall() {
  const std::lock_guard lock(mutex_);
  return {begun_calls(), still_.elapsed()};
}

Activity CallLog::activity() const {
  const std::lock_guard lock(mutex_);
  Activity activity;
  for (const Call& call : begun_calls()) activity.add_waiting(call.describe());
  for (const Call& call : finished_) activity.add_finished(call.describe());
  return activity;
}

std::vector<Call> CallLog::begun_calls() const {
  std::vector<Call> calls;
  for (const auto& [connection, queue] : queues_) {
    if (!queue.empty() && queue.front().begun) calls.push_back(queue.front().call);
  }
  if (host_call_) calls.push_back(*host_call_);
  return calls;
}

void check_peers(const World& world, const CallLog::Stall& stall) {
  if (const std::optional<std::string> fault = world.fault()) throw CommError(*fault);
  for (const Call& call : stall.calls) {
    for (const int rank : call.ranks()) {
      const std::optional<int64_t> last = world.signed_off(rank, call.connection->id());
      if (world.has_left(rank) || (last && *last < call.connection->calls_with(rank))) {
        throw world.raise(
            fmt::format("rank {} has ended, but rank {} needs it for {}", rank, world.rank(), call.describe()));
      }
    }
  }
  if (stall.calls.empty() || !world.is_overdue(stall.duration)) return;
  const Call& call = stall.calls.front();
  throw world.raise_timeout(fmt::format("rank {} waited {:g} s for {} in {}", world.rank(), world.timeout().count(),
                                        name_peers(call), call.describe()));
}

CommError explain(const World& world, const Group& group, ncclResult_t status) {
  const std::string_view detail = ncclGetLastError(nullptr);
  const std::string cause = fmt::format("NCCL failed on rank {} in group '{}': {}{}", world.rank(), group.name,
                                        ncclGetErrorString(status), detail.empty() ? "" : fmt::format(" ({})", detail));
  const bool local = status == ncclInvalidArgument || status == ncclInvalidUsage || group.members.size() == 1;
  for (Stopwatch wait; !local && !world.fault() && wait.elapsed() < news_delay;) {
    for (const int rank : group.members) {
      if (world.has_left(rank)) return world.raise(fmt::format("rank {} has ended, so {}", rank, cause));
    }
    std::this_thread::sleep_for(Seconds(0.01));
  }
  return world.raise(cause);
}

}  // namespace braid::nccl
