#include <braid/comm/world.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <numeric>

#include "comm/store/store.h"
#include "core/check.h"

namespace braid {

struct World::State {
  std::shared_ptr<Store> store;
  int local_rank = 0;
  int local_size = 1;
  // These stand in for the store where there is none.
  std::atomic<Seconds> timeout = default_timeout;
  std::atomic<bool> reported = false;
};

World::World() : state_(std::make_shared<State>()) {}

World::World(const std::shared_ptr<Store>& store) : World(store, store->rank(), store->size()) {}

World::World(std::shared_ptr<Store> store, int local_rank, int local_size) : World() {
  require<ConfigError>(0 <= local_rank && local_rank < local_size && local_size <= store->size(),
                       "local rank {} of {} is impossible in a job of {} ranks", local_rank, local_size, store->size());
  state_->store = std::move(store);
  state_->local_rank = local_rank;
  state_->local_size = local_size;
}

Store* World::store() const { return state_->store.get(); }
int World::rank() const { return store() ? store()->rank() : 0; }
int World::size() const { return store() ? store()->size() : 1; }
int World::local_rank() const { return state_->local_rank; }
int World::local_size() const { return state_->local_size; }

std::string World::job_id() const {
  for (const char* name : {"TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"}) {
    const char* value = std::getenv(name);
    // Without --rdzv-id, torchrun calls every job "none".
    if (value != nullptr && *value != '\0' && std::string_view(value) != "none") return value;
  }
  return "";
}

void World::set_timeout(Seconds timeout) {
  require<ConfigError>(timeout.count() > 0, "the timeout must be positive, not {} s", timeout.count());
  state_->timeout = timeout;
  if (store()) store()->set_timeout(timeout);
}

Seconds World::timeout() const { return store() ? store()->timeout() : state_->timeout.load(); }

std::vector<std::string> World::all_gather(std::string_view purpose, std::span<const int> members,
                                           std::string_view value) const {
  for (const int member : members) {
    require(0 <= member && member < size(), "{}: there is no rank {} among {}", purpose, member, size());
  }
  std::vector<int> sorted(members.begin(), members.end());
  std::ranges::sort(sorted);
  require(std::ranges::adjacent_find(sorted) == sorted.end(), "{}: a member is listed twice", purpose);
  require(std::ranges::binary_search(sorted, rank()), "{}: rank {} is not a member", purpose, rank());
  if (members.size() == 1) return {std::string(value)};
  return store()->gather(purpose, members, value);
}

std::vector<std::string> World::all_gather(std::string_view purpose, std::string_view value) const {
  std::vector<int> everyone(size());
  std::iota(everyone.begin(), everyone.end(), 0);
  return all_gather(purpose, everyone, value);
}

std::vector<std::string> World::all_gather(std::string_view value) const {
  return all_gather("World::all_gather", value);
}

void World::barrier() const { all_gather("World::barrier", ""); }

bool World::report_failure(const std::exception& error) const noexcept {
  if (state_->reported.exchange(true)) return false;
  return !store() || store()->report({.rank = rank(), .status = exit_status(error), .message = error.what()});
}

void World::set_activity(Activity activity) const {
  if (store()) store()->set_activity(std::move(activity));
}

std::optional<std::string> World::fault() const { return store() ? store()->fault() : std::nullopt; }

bool World::has_left(int rank) const { return store() && store()->has_left(rank); }

void World::sign_off(std::string_view topic, const std::map<int, int64_t>& calls) const {
  if (store()) store()->sign_off(topic, calls);
}

std::optional<int64_t> World::signed_off(int rank, std::string_view topic) const {
  return store() ? store()->signed_off(rank, topic) : std::nullopt;
}

void World::end_job(std::string_view cause) const {
  if (store()) store()->report({.rank = rank(), .message = std::string(cause), .printed_by_rank = false});
}

bool World::is_overdue(Seconds waited) const { return store() ? store()->is_overdue(waited) : waited >= timeout(); }

CommError World::raise(std::string_view cause) const {
  return CommError(store() ? store()->raise(cause) : std::string(cause));
}

CommError World::raise_timeout(std::string_view cause) const {
  return CommError(store() ? store()->raise_timeout(cause) : std::string(cause));
}

}  // namespace braid
