// Every option composes with every other. BRAID_DRAWS sets how many combinations are drawn.

#include <cstdlib>

#include "tests/support/draws.h"
#include "tests/support/training.h"

namespace braid::test {
namespace {

int draws() {
  const char* count = std::getenv("BRAID_DRAWS");
  return count ? std::stoi(count) : 40;
}

class Combination : public testing::TestWithParam<int> {};

TEST_P(Combination, MatchesOneRank) {
  const Draw drawn = draw(GetParam());
  SCOPED_TRACE(drawn.job + drawn.layout);
  const Outcome one = run(tiny(drawn.job));
  const Outcome outcome = run(tiny(drawn.job + drawn.layout), {late_devices(GetParam())});
  EXPECT_TRUE(outcome.start == one.start);
  EXPECT_TRUE(matches(outcome, one));
  if (drawn.reproducible) {
    EXPECT_TRUE(matches(outcome, run(tiny(drawn.job + drawn.arithmetic)), exactly));
  }
}

INSTANTIATE_TEST_SUITE_P(Drawn, Combination, testing::Range(0, draws()));

}  // namespace
}  // namespace braid::test
