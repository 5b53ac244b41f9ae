#pragma once

#include <chrono>
#include <functional>
#include <string>

#include <gtest/gtest.h>

#include <braid/comm/launch.h>

namespace braid::test {

/// Runs `body` on forked ranks. A failed assertion, an exception or a crash in any of them fails the calling test.
/// The ranks print their own assertions, and share nothing with the caller but files.
inline void on_ranks(int ranks, const std::function<void(World&)>& body) {
  const auto failures = [] {
    const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
    int count = 0;
    for (int part = 0; part < result.total_part_count(); ++part) count += result.GetTestPartResult(part).failed();
    return count;
  };
  const int earlier = failures();
  const auto run = [&](World& world) {
    SCOPED_TRACE("on rank " + std::to_string(world.rank()) + " of " + std::to_string(ranks));
    world.set_timeout(std::chrono::seconds(60));
    body(world);
    return failures() > earlier ? 1 : 0;
  };
  std::string log;
  const int status = run_local_ranks(ranks, run, [&](std::string_view line) { log += line; });
  EXPECT_EQ(status, 0) << log;
}

}  // namespace braid::test
