#pragma once

#include <map>

#include <braid/comm/world.h>
#include <braid/telemetry/metrics.h>
#include "engine/step/totals.h"
#include "parallel/sync/averaging.h"

namespace braid {

/// Under delayed averaging a replica knows only its own loss and norm, and no step may wait to learn more. So those and
/// the votes ride with the rounds, and a step's metrics are complete some steps after it, on all ranks at once.
class Bulletin {
 public:
  /// A replica's ranks pass the same values. `first_ranks` has one world rank of each replica.
  Bulletin(int64_t period, std::vector<int> first_ranks) : period_(period), first_ranks_(std::move(first_ranks)) {}

  static int64_t note_size(int64_t period) { return header + 2 * period; }

  /// A step's own metrics and votes.
  void add(const StepMetrics& metrics, Votes votes);
  /// For the round that `step` ends. That step is still running, so the note has the `period` steps before it.
  std::vector<double> note(int64_t step) const { return note_on({step - period_, step}); }
  void receive(const Averaging::Notes& notes);
  /// Collective. Completes all steps now, through the store.
  void settle(const World& world);

  /// The oldest step that is complete and was not taken, or the newest.
  std::optional<StepMetrics> take_oldest();
  StepMetrics take_newest();
  /// What any replica has asked for since the last save, or stop, as far as is known.
  Votes votes() const;
  bool has_asked_to_stop() const { return own_.stop > stopped_; }
  void saved(int64_t step) { saved_ = step; }
  void stopped(int64_t step) { stopped_ = step; }

 private:
  static constexpr int64_t header = 3;  // the note's first step, and the last steps with a vote to stop and to save

  std::vector<double> note_on(Range steps) const;

  int64_t period_;
  std::vector<int> first_ranks_;
  std::map<int64_t, StepMetrics> open_;
  std::map<int64_t, StepMetrics> complete_;
  struct LastVotes {
    int64_t stop = 0;
    int64_t save = 0;
  } own_, any_;
  int64_t saved_ = 0;
  int64_t stopped_ = 0;
};

}  // namespace braid
