#include "comm/ucx/progress.h"

#include <algorithm>
#include <array>

#include "core/check.h"
#include "core/progress.h"

namespace braid::ucx {
namespace {

using Clock = std::chrono::steady_clock;

// An answer that comes within this time is cheaper to yield for than to be woken for.
constexpr Seconds yield_time{30e-6};
// Shared memory gives no wake-up when a full peer has room again. Naps then grow with the wait, up to this.
constexpr Seconds longest_nap{2e-3};
// How often waiting calls look for faults and at their deadlines.
constexpr Seconds check_period{0.05};

}  // namespace

Progress::Progress(World world, Worker& worker)
    : world_(std::move(world)), worker_(worker), thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Progress::submit(CallQueue* queue, Call call) {
  std::unique_lock lock(mutex_);
  if (const std::exception_ptr failure = failure_) {
    lock.unlock();
    return call.completion(failure);
  }
  submitted_.push_back({queue, std::move(call)});
  const bool wake = std::exchange(sleeping_, false);
  lock.unlock();
  if (wake) doorbell_.ring();
}

bool Progress::failed() const {
  const std::lock_guard lock(mutex_);
  return failure_ != nullptr;
}

bool Progress::stop() {
  thread_.request_stop();
  thread_.join();
  return ended_idle_;
}

void Progress::run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "ucx-progress");
  silence_errors_on_this_thread();
  std::exception_ptr failure;
  try {
    serve(stop);
    record_activity();
    // No fault is raised for this: the rank may be on its way to report the real cause.
    failure = std::make_exception_ptr(CommError("the transport was destroyed before this call had finished"));
  } catch (const std::exception& error) {
    record_activity();
    failure = std::make_exception_ptr(world_.raise(error.what()));
  }
  {
    const std::lock_guard lock(mutex_);
    failure_ = failure;
  }
  accept();
  ended_idle_ = active_.empty();
  for (CallQueue* queue : active_) queue->fail(failure);
}

void Progress::serve(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { doorbell_.ring(); });
  Clock::time_point moved = Clock::now();
  Clock::time_point checked = moved;
  while (!stop.stop_requested()) {
    bool busy = accept();
    busy |= worker_.progress();
    busy |= advance();
    const Clock::time_point now = Clock::now();
    if (busy) moved = now;
    if (now - checked >= check_period) {
      checked = now;
      record_activity();
      check_peers();
    }
    if (busy) continue;
    if (!active_.empty() && now - moved < yield_time) {
      std::this_thread::yield();
    } else if (!sleep(now - moved)) {
      moved = Clock::now();
    }
  }
}

bool Progress::accept() {
  const std::lock_guard lock(mutex_);
  sleeping_ = false;
  if (submitted_.empty()) return false;
  for (auto& [queue, call] : submitted_) {
    if (std::ranges::find(active_, queue) == active_.end()) active_.push_back(queue);
    queue->push(std::move(call));
  }
  submitted_.clear();
  return true;
}

// One step of each, so that a large reduction does not hold up a small one.
bool Progress::advance() {
  bool advanced = false;
  for (CallQueue* queue : active_) advanced |= queue->advance(finished_);
  while (finished_.size() > Activity::kept_calls) finished_.pop_front();
  recorded_ &= !advanced;
  if (advanced) note_progress();
  std::erase_if(active_, [](const CallQueue* queue) { return queue->empty(); });
  return advanced;
}

// False if there turned out to be work.
bool Progress::sleep(Seconds idle) {
  {
    const std::lock_guard lock(mutex_);
    if (!submitted_.empty()) return false;
    sleeping_ = true;
  }
  // UCX refuses to arm when something has just arrived, or while sends are queued.
  const bool armed = worker_.arm();
  if (!armed && worker_.progress()) return false;
  Seconds limit = active_.empty() && recorded_ ? Seconds(1) : check_period;
  if (!armed) limit = std::clamp(idle / 2, yield_time, longest_nap);
  std::array events{doorbell_.event(), pollfd{armed ? worker_.descriptor() : -1, POLLIN, 0}};
  wait_for_events(events, limit);
  if (events[0].revents != 0) doorbell_.clear();
  return true;
}

// Calls are put into words only now and then, so that a short one does not pay for it.
void Progress::record_activity() {
  if (std::exchange(recorded_, true)) return;
  Activity activity;
  for (const CallQueue* queue : active_) activity.add_waiting(queue->describe());
  for (const Call& call : finished_) activity.add_finished(call.describe());
  world_.set_activity(std::move(activity));
}

void Progress::check_peers() {
  if (active_.empty()) return;
  if (const std::optional<std::string> fault = world_.fault()) throw CommError(*fault);
  for (CallQueue* queue : active_) {
    const Seconds waited = queue->waited();
    if (waited < check_period) continue;  // what a rank sent before it ended may still be on its way
    std::string names;
    for (const int rank : queue->awaited()) {
      if (world_.has_left(rank)) {
        fail<CommError>("rank {} has ended, but rank {} needs it for {}", rank, world_.rank(), queue->describe());
      }
      names += fmt::format("{}rank {}", names.empty() ? "" : ", ", rank);
    }
    if (!world_.is_overdue(waited)) continue;
    throw world_.raise_timeout(fmt::format("rank {} waited {:g} s for {} in {}", world_.rank(),
                                           world_.timeout().count(), names, queue->describe()));
  }
}

}  // namespace braid::ucx
