// What a failed step says about its cause.

#include <thread>

#include <braid/core/host.h>
#include "tests/support/errors.h"
#include "tests/support/ranks.h"
#include "tests/support/training.h"

namespace braid::test {
namespace {

TEST(Diagnosis, NamesTheRankThatStaysAwayAndThePipelineActionThatWaitsForIt) {
  on_ranks(2, [](World& world) {
    Engine engine(tiny("parallel.pipeline=2"), world);
    engine.step();
    world.barrier();
    if (world.rank() == 0) {
      while (!world.fault()) std::this_thread::sleep_for(std::chrono::milliseconds(10));  // or the launcher ends it
      return;
    }
    world.set_timeout(std::chrono::seconds(1));
    EXPECT_TRUE(
        throws<CommError>([&] { engine.step(); },
                          {"\n  rank 0 on " + host_name() + ": waiting for nobody, after ",
                           "\n  rank 1: waiting in receive of 256 fp32 in group 'activations' for receiveF1.0@0"}));
  });
}

}  // namespace
}  // namespace braid::test
