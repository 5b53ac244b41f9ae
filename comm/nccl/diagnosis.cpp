#include "comm/nccl/diagnosis.h"

#include <set>
#include <thread>

#include <fmt/core.h>

namespace braid::nccl {
namespace {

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

}  // namespace

void check_peers(const World& world, const Ledger::Stall& stall) {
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
  if (stall.calls.empty() || stall.duration < world.timeout()) return;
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
