#include "kernels/cpu/stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace braid::cpu {
namespace {

// How far the host may run ahead of a blocked stream. It bounds the memory in queued tasks.
constexpr size_t queue_limit = 2048;
// Late mode: the mean number of tasks between changes of priority, and how long lower streams stand back for a
// transfer. They cannot wait for its end, since the peer may need their work first.
constexpr uint64_t tasks_between_shuffles = 64;
constexpr std::chrono::microseconds head_start{300};

}  // namespace

Scheduler::Scheduler(std::optional<uint64_t> late_seed) {
  if (late_seed) late_.emplace(*late_seed);
}

Scheduler::~Scheduler() {
  Lock lock(mutex_);
  changed_.wait(lock, [this] { return !advancing_; });  // brief, since host calls do not block
}

size_t Scheduler::add_queue() {
  const Lock lock(mutex_);
  priorities_.push_back(queues_.size());
  queues_.emplace_back();
  return priorities_.back();
}

Scheduler::Mark Scheduler::mark(size_t queue) {
  const Lock lock(mutex_);
  return {queue, queues_[queue].pushed};
}

void Scheduler::push(size_t queue, Task task) {
  Lock lock(mutex_);
  if (failure_) return;
  Queue& target = queues_[queue];
  target.waiting.push_back(std::move(task));
  ++target.pushed;
  if (late_) return;
  while (run_eagerly(lock)) continue;
  if (target.waiting.size() > queue_limit) run_until(lock, {queue, target.pushed - queue_limit / 2});
}

void Scheduler::synchronize(size_t queue) {
  Lock lock(mutex_);
  if (late_) std::ranges::shuffle(priorities_, *late_);
  run_until(lock, {queue, queues_[queue].pushed});
  if (failure_) std::rethrow_exception(failure_);
}

void Scheduler::run_until(Lock& lock, Mark mark) {
  while (!failure_ && !reached(mark)) {
    // No deadline here: only a host call can keep a stream waiting, and each has its own.
    if (!(late_ ? run_late(lock) : run_eagerly(lock)) && !failure_ && !reached(mark)) changed_.wait(lock);
  }
}

bool Scheduler::ready(const Queue& queue) const {
  if (failure_ || queue.busy || queue.waiting.empty()) return false;
  const auto* awaited = std::get_if<Mark>(&queue.waiting.front());
  return awaited == nullptr || reached(*awaited);
}

void Scheduler::start(Lock& lock, Queue& queue) {
  const Task task = std::move(queue.waiting.front());
  queue.waiting.pop_front();
  queue.busy = true;
  if (const auto* call = std::get_if<HostCall>(&task)) {
    queue.started = Clock::now();
    lock.unlock();
    (*call)([this, &queue](const std::exception_ptr& failure) {
      Lock completing(mutex_);
      finish(queue, failure);
      if (!late_) advance_transfers(completing);
    });
    lock.lock();
    return;
  }
  std::exception_ptr failure;
  if (const auto* work = std::get_if<Work>(&task)) {
    lock.unlock();
    try {
      (*work)();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
  }
  finish(queue, failure);
}

void Scheduler::finish(Queue& queue, const std::exception_ptr& failure) {
  if (!failure_) failure_ = failure;
  queue.busy = false;
  ++queue.finished;
  changed_.notify_one();
}

// Starts all that is ready and is no computation. One thread does so at a time, and it sees what others change.
void Scheduler::advance_transfers(Lock& lock) {
  if (std::exchange(advancing_, true)) return;
  const auto startable = [&](const Queue& queue) {
    return ready(queue) && !std::holds_alternative<Work>(queue.waiting.front());
  };
  for (auto queue = queues_.end(); (queue = std::ranges::find_if(queues_, startable)) != queues_.end();) {
    start(lock, *queue);
  }
  advancing_ = false;
  changed_.notify_one();
}

bool Scheduler::run_eagerly(Lock& lock) {
  advance_transfers(lock);
  const auto queue = std::ranges::find_if(queues_, [&](const Queue& candidate) { return ready(candidate); });
  if (queue == queues_.end()) return false;
  start(lock, *queue);
  return true;
}

bool Scheduler::run_late(Lock& lock) {
  for (const size_t index : priorities_) {
    Queue& queue = queues_[index];
    if (ready(queue)) {
      start(lock, queue);
      if ((*late_)() % tasks_between_shuffles == 0) std::ranges::shuffle(priorities_, *late_);
      return true;
    }
    if (queue.busy && Clock::now() < queue.started + head_start) {
      changed_.wait_until(lock, queue.started + head_start);
      return true;
    }
  }
  return false;
}

Event CpuStream::record() { return std::make_shared<CpuEvent>(CpuEvent{scheduler_.mark(queue_)}); }

// As a host call, it is also made by the thread that ends a transfer, and does not wait for a computation to end.
Event CpuStream::stamp() {
  auto event = std::make_shared<CpuEvent>();
  call_host([event](const Completion& complete) {
    event->time = std::chrono::steady_clock::now();
    complete(nullptr);
  });
  event->mark = scheduler_.mark(queue_);
  return event;
}

void CpuStream::wait(const Event& event) { scheduler_.push(queue_, CpuEvent::of(event).mark); }

void CpuStream::copy(Tensor to, Tensor from) { copy_bytes(to.data, from.data, to.bytes()); }
void CpuStream::upload(Tensor to, const void* from) { copy_bytes(to.data, from, to.bytes()); }
void CpuStream::download(void* to, Tensor from) { copy_bytes(to, from.data, from.bytes()); }

void CpuStream::copy_bytes(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) launch([=] { std::memcpy(to, from, bytes); });
}

}  // namespace braid::cpu
