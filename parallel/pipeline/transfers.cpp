#include "parallel/pipeline/transfers.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

#include "core/check.h"

namespace braid {
namespace {

using Kind = Action::Kind;

struct Timed {
  int64_t end;
  int stage;
  Action action;
};

using Key = std::tuple<Kind, int, int>;  // kind, chunk, micro-batch

// What follows a backward pass needs only its input gradient, so the two have one key.
Key key_of(const Action& action) {
  return {action.kind == Kind::input_gradient ? Kind::backward : action.kind, action.chunk, action.micro_batch};
}

/// The pass whose result `action` takes in.
std::optional<Key> source_of(const Action& action, int chunks) {
  if (action.kind == Kind::forward) {
    if (action.chunk == 0) return std::nullopt;
    return Key{Kind::forward, action.chunk - 1, action.micro_batch};
  }
  if (action.kind == Kind::weight_gradient) return Key{Kind::backward, action.chunk, action.micro_batch};
  if (action.chunk == chunks - 1) return Key{Kind::forward, action.chunk, action.micro_batch};
  return Key{Kind::backward, action.chunk + 1, action.micro_batch};
}

int64_t time_of(Kind kind, const ChunkCost& cost) {
  if (kind == Kind::forward) return cost.forward;
  return (kind == Kind::weight_gradient ? 0 : cost.input_gradient) +
         (kind == Kind::input_gradient ? 0 : cost.weight_gradient);
}

// Without any time for a transfer, equal stages would end their passes together. A receive would then come after the
// pass that should hide it, and hold up the next.
int64_t hop_time(std::span<const ChunkCost> costs) {
  return ceil_div(std::ranges::min(costs, {}, &ChunkCost::forward).forward, 32);
}

std::map<Key, Timed> play(const Schedule& schedule, std::span<const ChunkCost> costs) {
  const int64_t hop = hop_time(costs);
  std::map<Key, Timed> done;
  std::vector<size_t> next(schedule.size());
  std::vector<int64_t> clock(schedule.size());
  for (bool moved = true; std::exchange(moved, false);) {
    for (int stage = 0; stage < std::ssize(schedule); ++stage) {
      for (; next[stage] < schedule[stage].size(); ++next[stage], moved = true) {
        const Action& action = schedule[stage][next[stage]];
        if (const auto source = source_of(action, static_cast<int>(costs.size()))) {
          const auto found = done.find(*source);
          if (found == done.end()) break;
          clock[stage] = std::max(clock[stage], found->second.end + (found->second.stage == stage ? 0 : hop));
        }
        clock[stage] += time_of(action.kind, costs[action.chunk]);
        done.emplace(key_of(action), Timed{clock[stage], stage, action});
      }
    }
  }

  std::string stuck;
  for (size_t stage = 0; stage < schedule.size(); ++stage) {
    if (next[stage] == schedule[stage].size()) continue;
    stuck += fmt::format("\n  stage {} waits at {} in {}", stage, to_string(schedule[stage][next[stage]]),
                         to_string(schedule[stage]));
  }
  require(stuck.empty(), "the schedule deadlocks:{}", stuck);
  return done;
}

}  // namespace

Schedule add_transfers(const Schedule& schedule, std::span<const ChunkCost> costs) {
  const std::map<Key, Timed> done = play(schedule, costs);

  std::vector<Timed> order;
  order.reserve(3 * done.size());
  for (const auto& [key, timed] : done) order.push_back(timed);
  for (const auto& [key, consumer] : done) {
    const auto source = source_of(consumer.action, static_cast<int>(costs.size()));
    if (!source || done.at(*source).stage == consumer.stage) continue;
    const Timed& producer = done.at(*source);
    const auto [kind, chunk, micro_batch] = key;
    const Kind send = kind == Kind::forward ? Kind::send_activation : Kind::send_gradient;
    const Kind receive = kind == Kind::forward ? Kind::receive_activation : Kind::receive_gradient;
    order.push_back({producer.end, producer.stage, {send, chunk, micro_batch, -1, consumer.stage}});
    order.push_back({producer.end, consumer.stage, {receive, chunk, micro_batch, -1, producer.stage}});
  }
  // Stable, so among equal times the passes stay ahead of transfers, and a send stays next to its receive.
  std::ranges::stable_sort(order, {}, &Timed::end);

  Schedule result(schedule.size());
  for (const Timed& timed : order) result[timed.stage].push_back(timed.action);
  return result;
}

}  // namespace braid
