#include "tests/emulated_gpu/nccl/deadlock.h"

#include <algorithm>

namespace braid::emulated {
namespace {

constexpr uint32_t hopeless = 2000;

}  // namespace

void watch_for_deadlock(const std::vector<std::shared_ptr<Communicator>>& communicators, bool stalled) {
  std::vector<const Communicator*> waiting;
  uint32_t least = hopeless;
  for (const auto& communicator : communicators) {
    const std::vector<int> peers = stalled ? communicator->awaited() : std::vector<int>();
    for (const int peer : peers) least = std::min(least, communicator->segment().members[peer].stall.load());
    if (!peers.empty()) waiting.push_back(communicator.get());
  }
  const uint32_t stall = waiting.empty() ? 0 : least + 1;
  for (const auto& communicator : communicators) communicator->segment().members[communicator->rank()].stall = stall;
  if (stall < hopeless) return;
  for (const Communicator* communicator : waiting) {
    communicator->segment().fail(fmt::format("deadlock: rank {} waits in {}, and its peers wait too",
                                             communicator->rank(), communicator->describe_wait()));
  }
}

}  // namespace braid::emulated
