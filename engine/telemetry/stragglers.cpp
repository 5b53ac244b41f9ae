#include "engine/telemetry/stragglers.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace braid {
namespace {

// The ranks of a stage run the same operators. Other stages' times follow from their costs only roughly.
constexpr double slow_within_stage = 1.25;
constexpr double slow_across_stages = 1.6;
constexpr double least_share_of_step = 0.1;  // of the time that a rank loses
constexpr double least_share_of_steps = 0.8;
constexpr double least_lost_seconds = 0.1;  // in all of them: one busy moment on its machine can cost a rank less

struct Lag {
  double slowdown;
  double seconds;
};

double computing(const TimeSplit& split) { return split[static_cast<size_t>(TimeUse::compute)]; }

/// How many times a peer's time a rank may take, for the work that it has more.
double allowance(const RankFacts& rank, const RankFacts& peer) {
  const auto ratio = [](int64_t own, int64_t other) { return double(own) / double(std::max<int64_t>(other, 1)); };
  return std::max({1.0, ratio(rank.cost, peer.cost), ratio(rank.parameters, peer.parameters)});
}

/// Compares each of `members` with their median, and notes the lag of those that it puts above `limit`.
void compare_ranks(const Profile& profile, const Profile::Step& step, std::vector<int> members, double limit,
                   std::map<int, Lag>& lags) {
  const auto median = members.begin() + (std::ssize(members) - 1) / 2;
  std::ranges::nth_element(members, median, {}, [&](int rank) { return computing(step.ranks[rank]); });
  for (const int rank : members) {
    const TimeSplit& split = step.ranks[rank];
    const double expected = computing(step.ranks[*median]) * allowance(profile.ranks[rank], profile.ranks[*median]);
    const double lost = computing(split) - expected;
    if (expected > 0 && computing(split) >= limit * expected &&
        lost >= least_share_of_step * std::reduce(split.begin(), split.end())) {
      lags.try_emplace(rank, Lag{computing(split) / expected, lost});
    }
  }
}

}  // namespace

std::vector<Straggler> find_stragglers(const Profile& profile) {
  if (profile.steps.size() < steps_to_judge) return {};
  std::vector<int> everyone(profile.ranks.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  std::map<int, std::vector<int>> stages;
  for (const int rank : everyone) stages[profile.ranks[rank].pipeline].push_back(rank);

  std::map<int, std::vector<Lag>> suspects;
  for (const Profile::Step& step : profile.steps) {
    std::map<int, Lag> lags;
    for (const auto& [stage, members] : stages) compare_ranks(profile, step, members, slow_within_stage, lags);
    compare_ranks(profile, step, everyone, slow_across_stages, lags);
    for (const auto& [rank, lag] : lags) suspects[rank].push_back(lag);
  }

  std::vector<Straggler> stragglers;
  for (auto& [rank, lags] : suspects) {
    double lost = 0;
    for (const Lag& lag : lags) lost += lag.seconds;
    if (double(lags.size()) < least_share_of_steps * double(profile.steps.size()) || lost < least_lost_seconds)
      continue;
    std::ranges::sort(lags, {}, &Lag::slowdown);
    stragglers.push_back({rank, lags[lags.size() / 2].slowdown, static_cast<int>(lags.size())});
  }
  std::ranges::stable_sort(stragglers, std::greater{}, &Straggler::slowdown);
  return stragglers;
}

}  // namespace braid
