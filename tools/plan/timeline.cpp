#include "tools/plan/timeline.h"

#include <algorithm>
#include <cmath>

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

}  // namespace braid
