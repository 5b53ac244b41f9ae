#pragma once

#include <deque>

#include "parallel/sync/replica_sync.h"

namespace braid {

/// Delayed averaging (after Zhu et al., 2021), of which local SGD and DiLoCo are cases. Each replica steps on its own
/// gradients. Every `period` steps it sends off what that round took from its weights, and `delay` steps later it swaps
/// that for the replicas' mean.
///
/// A replica's weights are always `base`, which all share, less its own rounds that are under way, less the open
/// round. The last is found from that equation, so it takes in any rounding, and replicas cannot drift apart.
class DelayedAveraging final : public ReplicaSync {
 public:
  /// A few numbers that each replica adds to a round, since no step may wait to learn them in another way.
  using Message = std::vector<double>;
  static int64_t message_size(int64_t period) { return 3 + 2 * period; }

  /// Collective.
  DelayedAveraging(const SyncConfig& config, LocalModel& local, Transport& transport);

  /// Asked for the message of each round that a step ends.
  void on_round(std::function<Message(int64_t step)> write) { write_message_ = std::move(write); }
  /// Once a step has synchronised: every replica's message, if a round came in during it.
  std::vector<Message> take_messages();

  int independent_replicas() const override { return replicas_; }
  Channel& stepping_ranks() const override { return local_.groups.replica; }
  /// Replicas learn of each other's skipped steps late, so those count too.
  int64_t update_number(int64_t step, int64_t /*updates*/) const override { return step; }
  /// Waits for the link only if a mean is late.
  void after_update(int64_t step) override;

  /// These wait for the link, and synchronise. No step may come between them, since the gradient shards hold the
  /// replica's own weights meanwhile.
  void use_shared_weights() override;
  void use_own_weights() override;
  void restart(int64_t step) override;
  void resume(int64_t step) override;
  void drain() override;
  void rehearse(const std::function<void(int64_t)>& step) override;
  ReplicaStates state() const override;

 private:
  struct Round {
    Buffer own;
    Buffer sum;  // and after it, the messages
    Channel* channel;
    Event done;
    bool has_messages = false;
  };

  Round& round_ending(int64_t step) { return rounds_[step / config_.period % std::ssize(rounds_)]; }
  void send_again(int64_t step);
  void close(Round& round);
  void send(Round& round, std::span<const double> message);
  void apply(Round& round);
  void with_masters(Access use, const std::function<void(size_t unit, Tensor master)>& work);

  const SyncConfig& config_;
  FlatShards flat_;
  int64_t message_size_;
  int replicas_;
  std::deque<Channel> channels_;
  Buffer base_;
  Buffer velocity_;  // of the outer step, if it has momentum
  std::vector<Round> rounds_;
  std::deque<Round*> under_way_;
  std::function<Message(int64_t)> write_message_;
  Memory outgoing_;
  Memory incoming_;
  bool has_messages_ = false;
};

}  // namespace braid
