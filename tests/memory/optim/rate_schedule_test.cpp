#include <braid/optim/rate_schedule.h>

#include <gtest/gtest.h>

namespace braid {
namespace {

void expect_rates(const RateSchedule& schedule, const std::vector<double>& rates) {
  for (int64_t step = 1; step <= std::ssize(rates); ++step)
    EXPECT_NEAR(schedule.at(step), rates[step - 1], 1e-12) << step;
}

TEST(RateSchedule, WarmsUpAndReachesTheMinimumAtTheLastStep) {
  expect_rates({DecayKind::constant, 8, 2, 5, 2}, {4, 8, 8, 8, 8, 8});
  expect_rates({DecayKind::linear, 8, 2, 5, 2}, {4, 8, 6, 4, 2, 2});
  expect_rates({DecayKind::cosine, 8, 2, 5, 2}, {4, 8, 6.5, 3.5, 2, 2});
  expect_rates({DecayKind::wsd, 8, 2, 6, 2, 2}, {4, 8, 8, 8, 5, 2});
}

TEST(RateSchedule, PhasesThatLeaveNoRoomDivideByNothing) {
  expect_rates({DecayKind::cosine, 8, 2, 2, 2}, {4, 8});
  expect_rates({DecayKind::wsd, 8, 2, 4, 2, 100}, {4, 8, 5, 2});
  expect_rates({DecayKind::wsd, 8, 2, 2, 0, 0}, {8, 8});
}

}  // namespace
}  // namespace braid
