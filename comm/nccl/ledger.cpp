#include "comm/nccl/ledger.h"

#include <algorithm>

#include <fmt/core.h>

#include "comm/arguments.h"

namespace braid::nccl {
namespace {

bool passed(const Ledger::Mark& mark) {
  const cudaError_t status = cudaEventQuery(mark.get());
  if (status != cudaErrorNotReady) cuda::check(status, "finish the queued work");
  return status == cudaSuccess;
}

}  // namespace

std::string Call::describe() const {
  const std::string size = tensor.empty() ? "" : fmt::format(" of {} {}", tensor.count(), name_of(tensor.dtype));
  return describe_call(std::string(name) + size, connection->group(), purpose);
}

void Ledger::set_host_call(std::optional<Call> call) {
  const std::lock_guard lock(mutex_);
  host_call_ = std::move(call);
  still_ = {};
}

Ledger::Mark Ledger::mark(cudaStream_t stream) {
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

void Ledger::add(Call call, Mark before, Mark after) {
  const std::lock_guard lock(mutex_);
  std::deque<Entry>& queue = queues_[call.connection];
  queue.push_back({std::move(call), std::move(before), std::move(after)});
}

void Ledger::update() {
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

bool Ledger::empty() const {
  const std::lock_guard lock(mutex_);
  return !host_call_ && std::ranges::all_of(queues_, [](const auto& queue) { return queue.second.empty(); });
}

Ledger::Stall Ledger::stall() {
  const std::lock_guard lock(mutex_);
  return {begun_calls(), still_.elapsed()};
}

Activity Ledger::activity() const {
  const std::lock_guard lock(mutex_);
  Activity activity;
  for (const Call& call : begun_calls()) activity.add_waiting(call.describe());
  for (const Call& call : finished_) activity.add_finished(call.describe());
  return activity;
}

std::vector<Call> Ledger::begun_calls() const {
  std::vector<Call> calls;
  for (const auto& [connection, queue] : queues_) {
    if (!queue.empty() && queue.front().begun) calls.push_back(queue.front().call);
  }
  if (host_call_) calls.push_back(*host_call_);
  return calls;
}

}  // namespace braid::nccl
