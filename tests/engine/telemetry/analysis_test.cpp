#include "engine/telemetry/analysis.h"

#include <gtest/gtest.h>

#include "engine/telemetry/profile.h"

namespace braid::test {
namespace {

using Kind = Span::Kind;

// Stage 0 computes for 3 s and sends for 1 s. Stage 1, which starts 1 s later, waits for that and computes for 2 s.
// Then both sum their totals in 0.5 s.
std::vector<RankTimeline> two_stages(const std::string& second_clock, double skew) {
  return {{"a",
           100,
           6.5,
           {{"world", 3.5}},
           {{Kind::call, "send", "activations", "0>1", 0, 3, 4},
            {Kind::call, "all_reduce", "world", "totals", 0, 3, 6.5},
            {Kind::wait, "all_reduce", "world", "totals", 0, 3, 6.5}}},
          {second_clock,
           101 + skew,
           5.5,
           {{"activations", 3}, {"world", 0.5}, {"tensor", 0.25}},
           {{Kind::call, "receive", "activations", "0>1", 0, 0, 3},
            {Kind::wait, "receive", "activations", "0>1", 0, 0, 3},
            {Kind::call, "all_reduce", "world", "totals", 0, 5, 5.5},
            {Kind::wait, "all_reduce", "world", "totals", 0, 5, 5.5}}}};
}

TEST(StepAnalysis, TellsBubbleFromTransferWhateverTheClocksSay) {
  const std::vector<RankFacts> ranks{{.pipeline = 0}, {.pipeline = 1}};
  for (const auto& [clock, skew] : {std::pair{"a", 0.0}, {"b", 0.0}, {"b", 86'400.0}, {"b", -7.5}}) {
    const StepAnalysis analysis(two_stages(clock, skew), ranks);
    EXPECT_EQ(analysis.timelines()[1].start, 101);
    EXPECT_EQ(analysis.split(0), (TimeSplit{3, 0, 0, 0.5, 0, 3}));
    EXPECT_EQ(analysis.split(1), (TimeSplit{1.75, 0, 0.25, 1.5, 0, 2}));
    const TimelineBar bubble = analysis.row(1).waits.at(0);
    EXPECT_EQ(std::tuple(bubble.name, bubble.begin, bubble.end), std::tuple("bubble", 1.0, 3.0));
  }
}

/// Ranks that compute for these times in each step, and wait for the slowest.
Profile profile_of(std::vector<RankFacts> ranks, const std::vector<std::vector<double>>& steps) {
  Profile profile{std::move(ranks)};
  for (const std::vector<double>& times : steps) {
    Profile::Step& step = profile.steps.emplace_back();
    for (const double time : times) step.ranks.push_back({time, std::ranges::max(times) - time});
  }
  return profile;
}

std::vector<int> named(const std::vector<RankFacts>& ranks, const std::vector<std::vector<double>>& steps) {
  std::vector<int> found;
  for (const Straggler& straggler : find_stragglers(profile_of(ranks, steps))) found.push_back(straggler.rank);
  return found;
}

std::vector<std::vector<double>> five_times(const std::vector<double>& times) { return {5, times}; }

TEST(Stragglers, AreSlowInNearlyEveryStep) {
  const std::vector<RankFacts> replicas(4);
  EXPECT_EQ(named(replicas, five_times({1, 1.5, 1.05, 2})), (std::vector{3, 1}));
  EXPECT_TRUE(named(replicas, five_times({1, 1.1, 0.95, 1.05})).empty());
  EXPECT_TRUE(named(replicas, {{1, 1, 1, 9}, {1, 1, 1, 9}}).empty()) << "too few steps";
  EXPECT_TRUE(named(replicas, {{1, 1, 1, 9}, {1, 1, 1, 9}, {1, 1, 1, 1}, {1, 9, 1, 1}, {1, 1, 1, 1}}).empty());
  EXPECT_TRUE(named(replicas, five_times({0.002, 0.002, 0.002, 0.02})).empty()) << "one busy moment";
  EXPECT_TRUE(named(replicas, five_times({0, 0, 0, 0})).empty());
}

TEST(Stragglers, AreNotThoseWithMoreToDo) {
  const std::vector<RankFacts> stages{{.pipeline = 0, .cost = 10}, {.pipeline = 1, .cost = 30}};
  EXPECT_TRUE(named(stages, five_times({1, 3.5})).empty());
  EXPECT_EQ(named(stages, five_times({1, 6})), std::vector{1});
  EXPECT_EQ(named(stages, five_times({6, 3})), std::vector{0});
  EXPECT_TRUE(named({{.parameters = 200}, {.tensor = 1, .parameters = 100}}, five_times({2, 1})).empty());
}

}  // namespace
}  // namespace braid::test
