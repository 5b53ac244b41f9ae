#include "tools/plan/simulator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <list>
#include <utility>

#include <fmt/ranges.h>

#include "core/check.h"

namespace braid {
namespace {

using meta::Record;
using meta::Trace;
using Kind = meta::Record::Kind;

constexpr size_t compute_stream = 0;

/// The clocks of one rank's streams. It reads the trace in the host's order, and stops at each call on a communicator,
/// since only other ranks can tell when that ends.
class Timeline {
 public:
  /// All references must outlive it.
  Timeline(int rank, const meta::Trace& trace, const Costs& costs, const Costs& interference);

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
  void add_interference(const meta::Record& record, std::string_view cause);
  void hold(size_t stream, Moment until);

  int rank_;
  const meta::Trace& trace_;
  const Costs& costs_;
  const Costs& interference_;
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

Timeline::Timeline(int rank, const meta::Trace& trace, const Costs& costs, const Costs& interference)
    : rank_(rank),
      trace_(trace),
      costs_(costs),
      interference_(interference),
      rest_(trace.records),
      streams_(trace.streams.size()),
      events_(trace.events) {}

bool Timeline::launch_next() {
  for (; !rest_.empty() && rest_.front().kind != Kind::transfer; rest_ = rest_.subspan(1)) run(rest_.front());
  if (rest_.empty()) return false;

  call_ = {rest_.begin(), std::ranges::find(rest_.subspan(1), false, &meta::Record::joined)};
  rest_ = rest_.subspan(call_.size());
  unfinished_ = call_.size();
  hold(call_.front().stream, host_);
  launched_ = std::max(launched_, streams_[call_.front().stream].time);
  for (const meta::Record& record : call_) add_interference(record, trace_.groups[record.group].name);
  return true;
}

bool Timeline::finish(double time) {
  hold(call_.front().stream, {time, trace_.groups[call_.front().group].name});
  if (--unfinished_ == 0) call_ = {};
  return call_.empty();
}

void Timeline::run(const meta::Record& record) {
  hold(record.stream, host_);
  Moment& now = streams_[record.stream];
  switch (record.kind) {
    case Kind::compute:
    case Kind::copy:
    case Kind::host_call: {
      const double time = cost(record);
      now = {now.time + time, trace_.streams[record.stream]};
      if (record.stream == compute_stream) computing_ += time;
      add_interference(record, now.cause);
      return;
    }
    case Kind::event:
      events_.at(record.event) = now;
      return;
    case Kind::wait:
      return hold(record.stream, events_.at(record.event));
    case Kind::synchronize:
      host_ = now;
      return;
    case Kind::allocate:
    case Kind::free:
    case Kind::transfer:
      return;
  }
}

void Timeline::add_interference(const meta::Record& record, std::string_view cause) {
  if (!interference_ || record.stream == compute_stream) return;
  hold(compute_stream, {streams_[compute_stream].time + interference_(rank_, record), cause});
}

void Timeline::hold(size_t stream, Moment until) {
  Moment& now = streams_.at(stream);
  if (until.time <= now.time) return;
  if (stream == compute_stream) waiting_[until.cause] += until.time - now.time;
  now = until;
}

double Timeline::cost(const meta::Record& record) const {
  const double time = costs_(rank_, record);
  require(std::isfinite(time) && time >= 0, "rank {}'s {} has a cost of {}, which is no duration", rank_, record.name,
          time);
  return time;
}

double Timeline::end() const {
  double last = 0;
  for (const Moment& stream : streams_) last = std::max(last, stream.time);
  return last;
}

RankTiming Timeline::timing(double step_time) const {
  RankTiming timing{.computing = computing_, .idle = step_time - computing_};
  for (const auto& [cause, time] : waiting_) timing.waiting.emplace(cause, time);
  return timing;
}

bool sends(const Record& record) { return record.name == "send"; }
bool is_collective(const Record& record) { return !sends(record) && record.name != "receive"; }

std::string describe(const Record& record) {
  std::string text =
      fmt::format("{} of {} {}", record.name, record.bytes / size_of(record.dtype), name_of(record.dtype));
  if (record.peer >= 0) text += fmt::format(" {} rank {}", sends(record) ? "to" : "from", record.peer);
  return text;
}

/// One rank's side of a collective or transfer.
struct Participant {
  int rank;
  const Record* record;
};

/// The participants that wait on one communicator.
struct PendingCalls {
  std::vector<Participant> collective;
  /// By sender and receiver, oldest first. Each list has only sends or only receives.
  std::map<std::pair<int, int>, std::list<Participant>> transfers;
};

// Each rank stays at a call until that has met its partners. This gets through exactly if the ranks' orders fit into
// one, and costs no overlap, since times come from the streams' clocks and not from the order of reading.
class Simulator {
 public:
  Simulator(std::span<const Trace> traces, const Costs& costs, const Costs& interference)
      : traces_(traces), groups_of_(traces.size()) {
    for (int rank = 0; rank < std::ssize(traces); ++rank) {
      timelines_.emplace_back(rank, traces[rank], costs, interference);
      for (const Trace::Group& group : traces[rank].groups) groups_of_[rank].push_back(&pending_[group]);
      ready_.push_back(rank);
    }
  }

  StepTiming run() {
    while (!ready_.empty()) {
      const int rank = ready_.back();
      ready_.pop_back();
      if (!timelines_[rank].launch_next()) continue;
      for (const Record& record : timelines_[rank].call()) {
        PendingCalls& pending = *groups_of_[rank].at(record.group);
        if (is_collective(record)) {
          join_collective(pending.collective, {rank, &record});
        } else {
          join_transfer(pending, {rank, &record});
        }
      }
    }
    require_none_stuck();

    StepTiming step;
    for (const Timeline& timeline : timelines_) step.time = std::max(step.time, timeline.end());
    for (const Timeline& timeline : timelines_) step.ranks.push_back(timeline.timing(step.time));
    return step;
  }

 private:
  void join_collective(std::vector<Participant>& participants, Participant participant) {
    participants.push_back(participant);
    require_match(participants.front(), participant);
    if (participants.size() < group_of(participant).members.size()) return;
    finish(participants);
    participants.clear();
  }

  void join_transfer(PendingCalls& pending, Participant participant) {
    const Record& record = *participant.record;
    std::list<Participant>& waiting = pending.transfers[sends(record) ? std::pair(participant.rank, record.peer)
                                                                      : std::pair(record.peer, participant.rank)];
    if (waiting.empty() || waiting.front().record->name == record.name) return waiting.push_back(participant);
    require_match(waiting.front(), participant);
    finish(std::array{waiting.front(), participant});
    waiting.pop_front();
  }

  void finish(std::span<const Participant> participants) {
    double start = 0;
    double cost = 0;
    for (const auto& [rank, record] : participants) {
      start = std::max(start, timelines_[rank].launched());
      cost = std::max(cost, timelines_[rank].cost(*record));
    }
    for (const Participant& participant : participants) {
      if (timelines_[participant.rank].finish(start + cost)) ready_.push_back(participant.rank);
    }
  }

  void require_match(Participant first, Participant second) const {
    const Record& a = *first.record;
    const Record& b = *second.record;
    const bool same_kind = !is_collective(a) || (a.name == b.name && a.peer == b.peer);
    if (same_kind && (a.work == Record::Work::all_to_all || (a.bytes == b.bytes && a.dtype == b.dtype))) return;
    fail<Bug>("two calls do not match:{}{}", show(first.rank, {&a, 1}), show(second.rank, {&b, 1}));
  }

  void require_none_stuck() const {
    std::string stuck;
    for (int rank = 0; rank < std::ssize(timelines_); ++rank) {
      if (!timelines_[rank].call().empty()) stuck += show(rank, timelines_[rank].call());
    }
    require(stuck.empty(), "the ranks deadlock, since these calls fit into no one order. Any other rank has ended:{}",
            stuck);
  }

  /// One line of an error.
  std::string show(int rank, std::span<const Record> call) const {
    std::vector<std::string> parts;
    for (const Record& record : call) parts.push_back(describe(record));
    const Trace::Group& group = group_of({rank, call.data()});
    return fmt::format("\n  rank {}, record {}: {} in group '{}' {}", rank, call.data() - traces_[rank].records.data(),
                       fmt::join(parts, " with "), group.name, group.members);
  }

  const Trace::Group& group_of(Participant participant) const {
    return traces_[participant.rank].groups[participant.record->group];
  }

  std::span<const Trace> traces_;
  std::vector<Timeline> timelines_;
  std::map<Trace::Group, PendingCalls> pending_;
  std::vector<std::vector<PendingCalls*>> groups_of_;  // by rank and Record::group
  std::vector<int> ready_;                             // ranks that are in no call
};

}  // namespace

StepTiming simulate(std::span<const Trace> traces, const Costs& costs, const Costs& interference) {
  return Simulator(traces, costs, interference).run();
}

}  // namespace braid
