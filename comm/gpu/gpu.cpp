#include <braid/comm/gpu/gpu.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "comm/gpu/loader.h"
#include "comm/staged/transport.h"
#include "core/check.h"
#include "core/progress.h"

namespace braid::gpu {
namespace {

/// Threads that start in its scope never take the signals that end a job. A launcher reads those from a descriptor,
/// and would die of them without a word if one of the driver's threads left them unblocked.
class SignalShield {
 public:
  SignalShield() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
    pthread_sigmask(SIG_BLOCK, &signals, &before_);
  }
  SignalShield(const SignalShield&) = delete;
  SignalShield& operator=(const SignalShield&) = delete;
  ~SignalShield() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

}  // namespace

bool present() { return !why_absent(); }

int count() {
  const SignalShield shield;
  return load_module().count();
}

Properties properties(int index) {
  const SignalShield shield;
  return load_module().properties(index);
}

std::unique_ptr<Device> make_device(const DeviceOptions& options) {
  const int gpus = count();
  require<DeviceError>(0 <= options.index && options.index < gpus, "there is no GPU {}: this process sees {}",
                       options.index, gpus);
  return load_module().make_device(options, note_progress);
}

void* compute_stream(Device& device) { return load_module().compute_stream(device); }

int64_t free_bytes(Device& device) { return load_module().free_bytes(device); }

int most_sharers(Device& device, const World& world) {
  std::map<std::string, int> users;
  int most = 0;
  for (const std::string& uuid : world.all_gather("gpu::most_sharers", load_module().uuid(device))) {
    most = std::max(most, ++users[uuid]);
  }
  return most;
}

std::unique_ptr<Transport> make_transport(Device& device, const World& world, SumOrder order) {
  std::map<std::string, int> users;
  for (int rank = 0; const std::string& uuid : world.all_gather("gpu::make_transport", load_module().uuid(device))) {
    if (const auto [user, first] = users.emplace(uuid, rank); !first) {
      return stage_over_ucx(device, world, {.reason = fmt::format("ranks {} and {} share a GPU", user->second, rank)});
    }
    ++rank;
  }
  return make_nccl_transport(device, world, order);
}

std::unique_ptr<Transport> make_nccl_transport(Device& device, const World& world, SumOrder order) {
  return load_module().make_transport(device, world, order);
}

std::unique_ptr<Transport> make_staged_transport(Device& device, const World& world) {
  return stage_over_ucx(device, world, {});
}

}  // namespace braid::gpu
