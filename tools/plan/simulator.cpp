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

using Kind = meta::Record::Kind;

constexpr size_t compute_stream = 0;

}  // namespace

Timeline::Timeline(int rank, const meta::Trace& trace, const Costs& costs, const Costs& tolls)
    : rank_(rank),
      trace_(trace),
      costs_(costs),
      tolls_(tolls),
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
  for (const meta::Record& record : call_) pay_toll(record, trace_.groups[record.group].name);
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
      pay_toll(record, now.cause);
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

void Timeline::pay_toll(const meta::Record& record, std::string_view cause) {
  if (!tolls_ || record.stream == compute_stream) return;
  hold(compute_stream, {streams_[compute_stream].time + tolls_(rank_, record), cause});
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

namespace {

using meta::Record;
using meta::Trace;

bool sends(const Record& record) { return record.name == "send"; }
bool is_collective(const Record& record) { return !sends(record) && record.name != "receive"; }

std::string describe(const Record& record) {
  std::string text =
      fmt::format("{} of {} {}", record.name, record.bytes / size_of(record.dtype), name_of(record.dtype));
  if (record.peer >= 0) text += fmt::format(" {} rank {}", sends(record) ? "to" : "from", record.peer);
  return text;
}

/// One rank's side of a collective or transfer.
struct Party {
  int rank;
  const Record* record;
};

/// The parties that wait on one communicator.
struct Meetings {
  std::vector<Party> collective;
  /// By sender and receiver, oldest first. Each list has only sends or only receives.
  std::map<std::pair<int, int>, std::list<Party>> transfers;
};

// Each rank stays at a call until that has met its partners. This gets through exactly if the ranks' orders fit into
// one, and costs no overlap, since times come from the streams' clocks and not from the order of reading.
class Simulator {
 public:
  Simulator(std::span<const Trace> traces, const Costs& costs, const Costs& tolls)
      : traces_(traces), groups_of_(traces.size()) {
    for (int rank = 0; rank < std::ssize(traces); ++rank) {
      timelines_.emplace_back(rank, traces[rank], costs, tolls);
      for (const Trace::Group& group : traces[rank].groups) groups_of_[rank].push_back(&meetings_[group]);
      ready_.push_back(rank);
    }
  }

  StepTiming run() {
    while (!ready_.empty()) {
      const int rank = ready_.back();
      ready_.pop_back();
      if (!timelines_[rank].launch_next()) continue;
      for (const Record& record : timelines_[rank].call()) {
        Meetings& meetings = *groups_of_[rank].at(record.group);
        if (is_collective(record)) {
          join_collective(meetings.collective, {rank, &record});
        } else {
          join_transfer(meetings, {rank, &record});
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
  void join_collective(std::vector<Party>& parties, Party party) {
    parties.push_back(party);
    require_match(parties.front(), party);
    if (parties.size() < group_of(party).members.size()) return;
    finish(parties);
    parties.clear();
  }

  void join_transfer(Meetings& meetings, Party party) {
    const Record& record = *party.record;
    std::list<Party>& waiting =
        meetings.transfers[sends(record) ? std::pair(party.rank, record.peer) : std::pair(record.peer, party.rank)];
    if (waiting.empty() || waiting.front().record->name == record.name) return waiting.push_back(party);
    require_match(waiting.front(), party);
    finish(std::array{waiting.front(), party});
    waiting.pop_front();
  }

  void finish(std::span<const Party> parties) {
    double start = 0;
    double cost = 0;
    for (const auto& [rank, record] : parties) {
      start = std::max(start, timelines_[rank].launched());
      cost = std::max(cost, timelines_[rank].cost(*record));
    }
    for (const Party& party : parties) {
      if (timelines_[party.rank].finish(start + cost)) ready_.push_back(party.rank);
    }
  }

  void require_match(Party first, Party second) const {
    const Record& a = *first.record;
    const Record& b = *second.record;
    const bool same_kind = !is_collective(a) || (a.name == b.name && a.peer == b.peer);
    if (same_kind && a.bytes == b.bytes && a.dtype == b.dtype) return;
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

  const Trace::Group& group_of(Party party) const { return traces_[party.rank].groups[party.record->group]; }

  std::span<const Trace> traces_;
  std::vector<Timeline> timelines_;
  std::map<Trace::Group, Meetings> meetings_;
  std::vector<std::vector<Meetings*>> groups_of_;  // by rank and Record::group
  std::vector<int> ready_;                         // ranks that are in no call
};

}  // namespace

StepTiming simulate(std::span<const Trace> traces, const Costs& costs, const Costs& tolls) {
  return Simulator(traces, costs, tolls).run();
}

}  // namespace braid
