#include "engine/run/consensus.h"

#include <cmath>
#include <cstring>
#include <map>

#include "core/check.h"
#include "parallel/sync/averaging.h"

namespace braid {
namespace {

/// Under delayed averaging a replica knows only its own loss and norm, and no step may wait to learn more. So those and
/// the votes ride with the rounds, and a step's metrics are complete some steps after it, on all ranks at once.
/// Replicas meet only for what needs their mean anyway.
class DelayedConsensus final : public Consensus {
 public:
  DelayedConsensus(const Config& config, const World& world, DelayedAveraging& averaging, const Log& log)
      : config_(config.sync),
        world_(world),
        averaging_(averaging),
        log_(log),
        first_ranks_(Layout(config.parallel, config.sync).shard_holders(0).members) {
    // The step that ends a round is still running, so its message has the steps before it.
    averaging.on_round([this](int64_t step) { return message_on({step - config_.period, step}); });
  }

  bool agree(StepMetrics& metrics, Votes& votes, const MustMeet& must_meet) override {
    const int64_t step = metrics.step;
    if (votes.stop && own_.stop <= met_) {
      log_(fmt::format("asked to stop: all replicas will know by step {}",
                       round_up(step + 1, config_.period) + config_.delay));
    }
    open_[step] = metrics;
    if (votes.stop) own_.stop = step;
    if (votes.save) own_.save = step;
    receive(averaging_.take_messages());
    if (!must_meet(known_votes())) return false;

    settle();
    votes = known_votes();
    metrics = complete_.extract(step).mapped();
    met_ = step;
    return true;
  }

  // It goes through the store, since the link may be busy with rounds.
  void settle() override {
    if (open_.empty()) return;
    const Message own = message_on({open_.begin()->first, open_.rbegin()->first + 1});
    const std::string_view bytes(reinterpret_cast<const char*>(own.data()), own.size() * sizeof(double));
    const bool speaks = std::ranges::count(first_ranks_, world_.rank()) > 0;
    const std::vector<std::string> all = world_.all_gather("collecting the replicas' metrics", speaks ? bytes : "");
    std::vector<Message> messages;
    for (const int rank : first_ranks_)
      std::memcpy(messages.emplace_back(own.size()).data(), all[rank].data(), std::min(all[rank].size(), bytes.size()));
    receive(messages);
  }

  std::optional<StepMetrics> take_late() override {
    if (complete_.empty()) return std::nullopt;
    return complete_.extract(complete_.begin()).mapped();
  }

 private:
  using Message = DelayedAveraging::Message;

  /// The last steps in which a replica has asked for these.
  struct LastVotes {
    int64_t stop = 0;
    int64_t save = 0;
  };

  Votes known_votes() const { return {.stop = any_.stop > met_, .save = any_.save > met_}; }

  /// The first step and the LastVotes, and then each step's loss and norm.
  Message message_on(Range steps) const {
    Message message{static_cast<double>(steps.begin), static_cast<double>(own_.stop), static_cast<double>(own_.save)};
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const auto found = open_.find(step);
      message.push_back(found == open_.end() ? 0 : found->second.loss);
      message.push_back(found == open_.end() ? 0 : found->second.grad_norm);
    }
    return message;
  }

  /// The loss is the replicas' mean, and the norm their root mean square.
  void receive(const std::vector<Message>& messages) {
    if (messages.empty()) return;
    for (const Message& message : messages) {
      any_ = {std::max(any_.stop, static_cast<int64_t>(message[1])),
              std::max(any_.save, static_cast<int64_t>(message[2]))};
    }
    const auto replicas = static_cast<double>(messages.size());
    auto step = static_cast<int64_t>(messages.front()[0]);
    for (size_t place = DelayedAveraging::message_size(0); place < messages.front().size(); place += 2) {
      auto node = open_.extract(step++);
      if (!node) continue;
      double loss = 0;
      double squares = 0;
      for (const Message& message : messages) {
        loss += message[place];
        squares += message[place + 1] * message[place + 1];
      }
      StepMetrics& metrics = complete_.insert(std::move(node)).position->second;
      metrics.loss = loss / replicas;
      metrics.grad_norm = std::sqrt(squares / replicas);
      metrics.skipped = !std::isfinite(squares);
    }
  }

  const SyncConfig& config_;
  const World& world_;
  DelayedAveraging& averaging_;
  const Log& log_;
  std::vector<int> first_ranks_;  // of each replica, all of whose ranks know the same
  std::map<int64_t, StepMetrics> open_;
  std::map<int64_t, StepMetrics> complete_;
  LastVotes own_;
  LastVotes any_;
  int64_t met_ = 0;  // the last step after which the replicas met, and acted on all votes
};

}  // namespace

std::unique_ptr<Consensus> make_consensus(const Config& config, const World& world, ReplicaSync& sync, const Log& log) {
  auto* averaging = dynamic_cast<DelayedAveraging*>(&sync);
  if (!averaging) return std::make_unique<Consensus>();
  return std::make_unique<DelayedConsensus>(config, world, *averaging, log);
}

}  // namespace braid
