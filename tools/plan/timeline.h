#pragma once

#include <span>

#include "tools/plan/timing.h"

namespace braid {

/// The clocks of one rank's streams. It reads the trace in the host's order, and stops at each call on a communicator,
/// since only other ranks can tell when that ends.
class Timeline {
 public:
  /// All references must outlive it.
  Timeline(int rank, const meta::Trace& trace, const Costs& costs, const Costs& tolls);

  /// Runs up to the next call and launches it. Returns false at the end of the trace.
  bool launch_next();
  /// Ends one of call()'s records. Returns whether that was the last.
  bool finish(double time);

  /// A collective, or all transfers of an exchange. Empty if none is in progress.
  std::span<const meta::Record> call() const { return call_; }
  double launched() const { return launched_; }
  double cost(const meta::Record& record) const;

  /// When its last stream ends.
  double end() const;
  RankTiming timing(double step_time) const;

 private:
  struct Moment {
    double time = 0;
    std::string_view cause;  ///< The group or stream whose work ended then.
  };

  void run(const meta::Record& record);
  void pay_toll(const meta::Record& record, std::string_view cause);
  void hold(size_t stream, Moment until);

  int rank_;
  const meta::Trace& trace_;
  const Costs& costs_;
  const Costs& tolls_;
  std::span<const meta::Record> rest_;
  std::span<const meta::Record> call_;
  size_t unfinished_ = 0;  // of call_
  double launched_ = 0;
  Moment host_;
  std::vector<Moment> streams_;
  std::vector<Moment> events_;  // One from before the trace began stays at zero.
  double computing_ = 0;
  std::map<std::string_view, double> waiting_;
};

}  // namespace braid
