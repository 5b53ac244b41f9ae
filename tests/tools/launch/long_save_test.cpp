// The launcher's default patience after a signal, which takes half a minute to see.

#include <braid/comm/launch.h>
#include "tests/comm/processes.h"
#include "tests/support/files.h"

namespace braid::test {
namespace {

TEST(LongSave, OnlyRanksOfTheStoreMayTakeMoreThanThirtySeconds) {
  const TemporaryFolder folder;
  Child saving([&] {
    return run_local_ranks(1, [&](World&) {
      std::signal(SIGTERM, SIG_IGN);
      folder.write("saving", "");
      return eventually([&] { return exists(folder / "done"); }) ? stopped_status : 1;
    });
  });
  Child deaf([&] { return launch({1, {"sh", "-c", "trap '' TERM; touch \"$0\"; sleep 100", folder / "deaf"}}); });
  ASSERT_TRUE(eventually([&] { return exists(folder / "saving") && exists(folder / "deaf"); }));
  saving.signal(SIGTERM);
  std::this_thread::sleep_for(Seconds(1));  // so that its 30 s are over first
  deaf.signal(SIGTERM);
  EXPECT_EQ(deaf.wait(), 128 + SIGTERM);
  folder.write("done", "");
  EXPECT_EQ(saving.wait(), stopped_status);
}

}  // namespace
}  // namespace braid::test
