#include "tests/emulated_gpu/runtime/driver.h"

#include <bit>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

#include <unistd.h>

namespace braid::emulated {
namespace {

using namespace std::chrono_literals;

constexpr auto neglect = 100ms;
constexpr auto retry = 50us;
constexpr auto patience = 60s;

thread_local int thread_device = 0;
thread_local bool in_host_function = false;

}  // namespace

int whole_setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  if (!text) return otherwise;
  char* end = nullptr;
  const long value = std::strtol(text, &end, 10);
  demand(end != text && *end == 0 && value >= 0 && value <= INT32_MAX, cudaErrorInitializationError,
         "{} is '{}', but must be a whole number", name, text);
  return static_cast<int>(value);
}

Driver::Call::Call() : driver_(instance()), lock_(driver_.mutex_) {}

// It is never destroyed, since its thread and other objects' destructors use it until the process ends.
Driver& Driver::instance() {
  static Driver& driver = *new Driver;
  demand(driver.device_count_ > 0, cudaErrorNoDevice, "no CUDA-capable device is detected");
  demand(driver.process_ == getpid(), cudaErrorInitializationError, "CUDA was started before this process was forked");
  demand(!in_host_function, cudaErrorNotPermitted, "a host function must not call CUDA");
  return driver;
}

Driver::Driver()
    : scheduler(whole_setting("BRAID_EMULATED_SEED", 1)),
      process_(getpid()),
      device_count_(whole_setting("BRAID_EMULATED_GPUS", 8)) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);  // the program's signals are not for this thread
  std::thread([this] { run_neglected_work(); }).detach();
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

int Driver::current_device() { return thread_device; }

void Driver::set_current_device(int device) {
  demand(device >= 0 && device < device_count_, cudaErrorInvalidDevice, "invalid device ordinal");
  thread_device = device;
  scheduler.random().discard(device);  // so that ranks run their streams in different orders
}

void Driver::check_context() const {
  if (failure_) throw Refusal(*failure_);
}

cudaStream_t Driver::create_stream() {
  const auto stream = std::bit_cast<cudaStream_t>(++created_streams_ << 8);  // never used twice
  streams_.emplace(stream, std::make_shared<Queue>(Queue{.device = current_device()}));
  return stream;
}

void Driver::destroy_stream(cudaStream_t stream) {
  queue_of(stream);
  streams_.erase(stream);  // its work still runs
}

const std::shared_ptr<Queue>& Driver::queue_of(cudaStream_t stream) const {
  demand(stream != nullptr, cudaErrorNotSupported, "the default stream is not emulated");
  const auto entry = streams_.find(stream);
  demand(entry != streams_.end(), cudaErrorInvalidResourceHandle, "the stream does not exist");
  return entry->second;
}

const std::shared_ptr<Queue>& Driver::current_queue_of(cudaStream_t stream) const {
  const std::shared_ptr<Queue>& queue = queue_of(stream);
  demand(queue->device == current_device(), cudaErrorInvalidResourceHandle,
         "the stream is on GPU {}, but this thread's device is GPU {}", queue->device, current_device());
  return queue;
}

void Driver::push(const std::shared_ptr<Queue>& queue, Task task) {
  scheduler.push(queue, std::move(task));
  queuing_thread_ = std::this_thread::get_id();
  attended_ = Clock::now();
}

void Driver::push_work(const std::shared_ptr<Queue>& queue, std::function<void()> work) {
  push(queue, [work = std::move(work)] {
    work();
    return Progress::finished;
  });
}

void Driver::call_host(cudaHostFn_t function, void* argument) {
  memory.set_open(false);
  in_host_function = true;
  function(argument);
  in_host_function = false;
  memory.set_open(true);
}

Progress Driver::run(const std::function<bool()>& done) {
  Progress progress = Progress::finished;
  memory.set_open(true);
  try {
    progress = scheduler.run(done);
  } catch (const Refusal<cudaError_t>& refusal) {
    failure_ = refusal;
  }
  memory.set_open(false);
  if (progress >= Progress::advanced) moved_ = Clock::now();
  return progress;
}

void Driver::advance(const std::function<bool()>& done) {
  check_context();
  const Progress progress = run(done);
  attended_ = Clock::now();
  if (observer) observer(progress == Progress::blocked && !done());
  check_context();
}

bool Driver::query(const Mark& mark) {
  if (mark.reached()) return true;
  if (std::this_thread::get_id() != queuing_thread_) return false;
  if (std::exchange(mark.queue->polled_at, scheduler.pushed()) == scheduler.pushed()) {
    count_poll();
    advance([&] { return mark.reached(); });
  }
  return false;
}

void Driver::count_poll() {
  if (!counts || std::this_thread::get_id() != queuing_thread_) return;
  if (std::exchange(poll_counted_at_, scheduler.pushed()) != scheduler.pushed()) ++counts->synchronisations;
}

void Driver::block_until(const std::function<bool()>& done) {
  for (const Clock::time_point start = Clock::now(); !done();) {
    demand(Clock::now() - std::max(start, moved_) < patience, cudaErrorTimeout,
           "a blocking call has made no progress for a minute");
    mutex_.unlock();
    std::this_thread::sleep_for(retry);
    mutex_.lock();
  }
}

void Driver::wait(const std::function<bool()>& done) {
  if (counts) ++counts->synchronisations;
  block_until([&] {
    advance(done);
    return done();
  });
}

void Driver::wait_until_idle() {
  wait([&] { return scheduler.idle(); });
}

void Driver::run_neglected_work() {
  for (bool neglected = false;;) {
    std::this_thread::sleep_for(neglected ? 4 * retry : std::chrono::microseconds(neglect / 4));
    const std::lock_guard lock(mutex_);
    neglected = !failure_ && !scheduler.idle() && Clock::now() - attended_ > neglect;
    if (!neglected) continue;
    run([&] { return scheduler.idle(); });
    if (observer) observer(false);
  }
}

}  // namespace braid::emulated

void braid_emulated_count(braid::emulated::Counts* counts) { braid::emulated::Driver::Call()->counts = counts; }
