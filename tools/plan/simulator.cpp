#include "tools/plan/simulator.h"

#include <algorithm>
#include <array>
#include <list>
#include <utility>

#include <fmt/ranges.h>

#include "core/check.h"
#include "tools/plan/timeline.h"

namespace braid {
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
