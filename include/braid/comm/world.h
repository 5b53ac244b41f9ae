#pragma once

#include <chrono>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <braid/comm/activity.h>
#include <braid/core/error.h>

namespace braid {

/// Where a launcher that has bound a rank says how many ranks have the same CPUs.
inline constexpr const char* cpu_sharers_variable = "BRAID_RANKS_ON_THESE_CPUS";

class Store;

/// This process's place in a job, and its line to the other ranks on the host. Copies share one state.
///
/// A job has at most one fault, the first: a rank failed, froze, left too early or made the wrong call. From then on
/// every wait on every rank throws a CommError that describes it.
class World {
 public:
  /// One rank, and no sockets.
  World();
  /// The store's rank and size, with all ranks on one machine.
  explicit World(const std::shared_ptr<Store>& store);
  World(std::shared_ptr<Store> store, int local_rank, int local_size);
  /// Joins the job of the launcher that started this process, if one did: braidrun, torchrun, mpirun or srun. Under
  /// the last three rank 0 hosts the store, so there the last copy's destructor waits for the other ranks to end.
  static std::optional<World> from_environment();

  int rank() const;
  int size() const;
  int local_rank() const;
  int local_size() const;
  /// The launcher's or scheduler's name for the job, which stays the same over its restarts. Empty if there is none.
  std::string job_id() const;

  /// Limits every wait on a peer, here and in transports. It counts from the last progress of any rank: an operator, a
  /// transfer, or a piece of a checkpoint. The default is 300 s.
  void set_timeout(std::chrono::duration<double> timeout);
  std::chrono::duration<double> timeout() const;

  /// Collective. Returns every rank's value, in order.
  std::vector<std::string> all_gather(std::string_view value) const;
  /// Collective over `members`, this rank among them. All give the same `purpose`, such as "a barrier".
  std::vector<std::string> all_gather(std::string_view purpose, std::span<const int> members,
                                      std::string_view value) const;
  /// The same over all ranks.
  std::vector<std::string> all_gather(std::string_view purpose, std::string_view value) const;
  /// Collective.
  void barrier() const;

  /// Tells the job that this rank ends with `error`. True for the job's first failure only: print it then, and exit.
  bool report_failure(const std::exception& error) const noexcept;

  // For transports. Any thread may call these.

  /// Replaces this rank's record of its calls, from which a fault's message is made.
  void set_activity(Activity activity) const;
  /// The job's fault, if this rank has heard of one.
  std::optional<std::string> fault() const;
  /// Whether that rank has ended, so that waiting for it is in vain.
  bool has_left(int rank) const;
  /// Tells each of these ranks how many calls this one has made with it under `topic`, and that no more will come.
  void sign_off(std::string_view topic, const std::map<int, int64_t>& calls) const;
  /// That number, once this rank has heard it from `rank`.
  std::optional<int64_t> signed_off(int rank, std::string_view topic) const;
  /// Whether a wait that has lasted this long has missed its deadline. Ask at least once a second.
  bool is_overdue(std::chrono::duration<double> waited) const;
  /// Makes `cause` the job's fault unless it has one. Returns the error to throw.
  CommError raise(std::string_view cause) const;
  /// The same after a missed deadline. If a rank has fallen silent, the error names that one instead.
  CommError raise_timeout(std::string_view cause) const;
  /// For a rank that may be unable to end by itself: has braidrun print `cause` and kill all ranks. Under another
  /// launcher the other ranks fail with it.
  void end_job(std::string_view cause) const;

  /// Null in a World of one rank that has none.
  Store* store() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace braid
