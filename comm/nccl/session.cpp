#include "comm/nccl/session.h"

#include <algorithm>
#include <condition_variable>
#include <future>

#include "comm/nccl/call_log.h"
#include "comm/store/store.h"
#include "core/check.h"

namespace braid::nccl {
namespace {

constexpr Seconds check_period{0.05};
constexpr Seconds abort_timeout{15};

// A launch takes NCCL some tens of microseconds, and connecting takes it seconds.
void back_off(Stopwatch& wait) {
  wait.elapsed() < Seconds(1e-3) ? std::this_thread::yield() : std::this_thread::sleep_for(Seconds(1e-4));
}

// False if a stop is requested first.
bool rest(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, check_period, [] { return false; });
  return !stop.stop_requested();
}

// Aborting one connection waits for the whole GPU, and so for the others' aborts. Hence a thread for each, which is
// left behind if it hangs. False if one does.
bool end_all(const std::vector<std::shared_ptr<Connection>>& connections, void (Connection::*end)(), int gpu_index,
             Seconds limit) {
  std::vector<std::future<void>> endings;
  for (const auto& connection : connections) {
    if (connection->ended()) continue;
    std::packaged_task<void()> task([connection, end, gpu_index] {
      cudaSetDevice(gpu_index);
      (*connection.*end)();
    });
    endings.push_back(task.get_future());
    std::thread(std::move(task)).detach();
  }
  Stopwatch wait;
  return std::ranges::all_of(endings, [&](const std::future<void>& ending) {
    while (ending.wait_for(check_period) != std::future_status::ready) {
      if (wait.elapsed() > limit) return false;
    }
    return true;
  });
}

}  // namespace

Session::Session(cuda::Gpu& gpu, World world)
    : gpu_index_(gpu.index()),
      health_(gpu.health()),
      world_(std::move(world)),
      watch_(health_.watch([this] { poll(); })),
      observer_([this](const std::stop_token& stop) { observe(stop); }),
      watchdog_([this](const std::stop_token& stop) { guard(stop); }) {}

Session::~Session() {
  // No fault is raised for this: the rank may be on its way to report the real cause.
  if (!call_log_.empty()) {
    health_.fail(std::make_exception_ptr(CommError("the transport was destroyed before its calls had finished")));
  }
}

Connection& Session::open(const Group& group) {
  const auto rank = static_cast<int>(std::ranges::find(group.members, world_.rank()) - group.members.begin());
  ncclUniqueId id{};
  if (const ncclResult_t status = rank == 0 ? ncclGetUniqueId(&id) : ncclSuccess; status != ncclSuccess) {
    throw explain(world_, group, status);
  }
  const std::string purpose = fmt::format("Transport::connect for group '{}'", group.name);
  const std::string bytes = world_.all_gather(purpose, group.members, {id.internal, rank == 0 ? sizeof id : 0}).front();
  bytes.copy(id.internal, sizeof id);

  const auto connection = std::make_shared<Connection>(group, rank, bytes);
  {
    const std::lock_guard lock(mutex_);
    connections_.push_back(connection);
  }
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;  // only such a communicator can be aborted at any time
  if (group.narrow) config.maxCTAs = Group::narrow_blocks;
  const auto initialise = [&](ncclComm_t& handle) {
    return ncclCommInitRankConfig(&handle, static_cast<int>(group.members.size()), id, rank, &config);
  };
  if (!complete({connection.get(), "Transport::connect"}, initialise)) std::rethrow_exception(health_.failure());
  return *connection;
}

void Session::enqueue(Stream& stream, const Call& call, const Launch& launch) {
  if (health_.failure()) return;
  const cudaStream_t queue = cuda::handle_of(stream);
  call.connection->count_call(call.peers);
  unchecked_ = true;
  CallLog::Mark before = call_log_.mark(queue);
  if (!complete(call, [&](ncclComm_t handle) { return launch(handle, queue); })) return;
  call_log_.add(call, std::move(before), call_log_.mark(queue));
}

void Session::close() noexcept try {
  if (health_.failure() || world_.fault()) return;
  for (const auto& connection : connections()) {
    std::map<int, int64_t> calls;
    for (const int member : connection->group().members) calls[member] = connection->calls_with(member);
    world_.sign_off(connection->id(), calls);
  }
  for (Stopwatch wait; !call_log_.empty(); back_off(wait)) health_.poll();
  // A peer's kernels may use this rank's buffers until they too have finished.
  world_.all_gather("the transport's destructor", "");
  for (const auto& connection : connections()) {
    if (!complete({connection.get(), "the transport's destructor"}, ncclCommFinalize)) return;
  }
  for (const auto& connection : connections()) {
    if (end_all({connection}, &Connection::destroy, gpu_index_, world_.timeout())) continue;
    throw world_.raise_timeout(
        fmt::format("rank {} waited {:g} s for NCCL to shut down", world_.rank(), world_.timeout().count()));
  }
  world_.all_gather("the transport's destructor", "");
  if (Store* store = world_.store()) {
    for (const auto& connection : connections()) store->forget_sign_offs(connection->id());
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  // It is the job's fault or the GPU's failure now, so whoever still waits for something hears of it.
}

Session::Connections Session::connections() const {
  const std::lock_guard lock(mutex_);
  return connections_;
}

// NCCL goes on with a call on a thread of its own. Until it is done, neither NCCL nor the stream may be used.
// False after a failure. The watchdog keeps the deadline.
bool Session::complete(const Call& call, const Connection::Use& start) {
  call_log_.set_host_call(call);
  ncclResult_t status = call.connection->use(start);
  for (Stopwatch wait; status == ncclInProgress && !health_.failure(); status = call.connection->state()) {
    back_off(wait);
  }
  if (is_error(status) && !health_.failure()) {
    health_.fail(std::make_exception_ptr(explain(world_, call.connection->group(), status)));
  }
  call_log_.set_host_call(std::nullopt);
  return !health_.failure();
}

void Session::check_connections() const {
  for (const auto& connection : connections()) {
    if (const ncclResult_t status = connection->state(); is_error(status)) {
      throw explain(world_, connection->group(), status);
    }
  }
}

// A call that has left its stream may have failed, so no wait for the GPU ends without this check.
void Session::poll() {
  if (!unchecked_ || health_.failure()) return;
  call_log_.update();
  unchecked_ = !call_log_.empty();
  check_connections();
}

void Session::observe(const std::stop_token& stop) try {
  pthread_setname_np(pthread_self(), "nccl-observer");
  cuda::check(cudaSetDevice(gpu_index_), "open the GPU");
  while (rest(stop) && !health_.failure()) call_log_.update();
} catch (...) {
  health_.fail(std::current_exception());
}

// The failure is recorded before the abort, which lets streams run on as if their calls had finished.
void Session::guard(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "nccl-watchdog");
  std::string cause = "an error";
  try {
    while (rest(stop)) {
      if (const std::exception_ptr failure = health_.failure()) std::rethrow_exception(failure);
      world_.set_activity(call_log_.activity());
      if (call_log_.empty()) continue;
      check_peers(world_, call_log_.stall());
      check_connections();
    }
  } catch (const std::exception& error) {
    health_.fail(std::current_exception());
    cause = error.what();
  }
  if (end_all(connections(), &Connection::abort, gpu_index_, abort_timeout)) return;
  // The GPU may never be idle again, and then this rank would hang before it could report anything.
  world_.end_job(fmt::format("NCCL did not abort within {:g} s on rank {}, after {}", abort_timeout.count(),
                             world_.rank(), cause));
}

}  // namespace braid::nccl
