#pragma once

#include <deque>

#include <braid/config/config.h>
#include "parallel/sync/flat_shards.h"

namespace braid {

/// Delayed averaging (after Zhu et al., 2021), of which local SGD and DiLoCo are cases. Each replica steps on its own
/// gradients. Every `period` steps it sends off what that round took from its weights, and `delay` steps later it swaps
/// that for the replicas' mean.
///
/// A replica's weights are always `base`, which all share, less its own rounds that are under way, less the open
/// round. The last is found from that equation, so it takes in any rounding, and replicas cannot drift apart.
class Averaging {
 public:
  /// What each replica gave to a round beside its weights.
  using Notes = std::vector<std::vector<double>>;

  /// Collective. `replicas` are the ranks at this one's place in every replica, and each note has `note_size` numbers.
  Averaging(const SyncConfig& config, const Stage& stage, Transport& transport, const Group& replicas,
            int64_t note_size);

  // All of these are collective.

  /// Follows a step's update. Takes a note if the step ends a round, and waits for the link only if a mean is late.
  void after_update(int64_t step, const std::function<std::vector<double>()>& note);
  /// Once the step has synchronised: the notes that came in it, if any did.
  Notes take_notes();

  /// Gives the units the replicas' mean weights, and back their own. These wait for the link, and synchronise. No step
  /// may come in between, since the gradient shards hold the replica's own weights meanwhile.
  void show_mean();
  void show_own();
  /// Goes on after this step from the units' weights, which all replicas share, with nothing to catch up on.
  void restart(int64_t step);
  /// Goes on after a step whose state was loaded.
  void resume(int64_t step);
  /// Waits until nothing is on the link.
  void drain();

  /// Valid while the mean is shown.
  void list_state(ReplicaStates& all) const;

 private:
  struct Round {
    Buffer own;
    Buffer sum;  // and after it, the notes
    Channel* channel;
    Event done;
    bool has_notes = false;
  };

  Round& round_ending(int64_t step) { return rounds_[step / config_.period % std::ssize(rounds_)]; }
  void close(Round& round);
  void send(Round& round, std::span<const double> note);
  void apply(Round& round);
  void with_masters(Loan::Use use, const std::function<void(size_t unit, Tensor master)>& work);

  const SyncConfig& config_;
  Stage stage_;
  FlatShards flat_;
  int64_t note_size_;
  int replicas_;
  std::deque<Channel> channels_;
  Buffer base_;
  Buffer velocity_;  // of the outer step, if it has momentum
  std::vector<Round> rounds_;
  std::deque<Round*> under_way_;
  Memory outgoing_;
  Memory incoming_;
  bool has_notes_ = false;
};

}  // namespace braid
