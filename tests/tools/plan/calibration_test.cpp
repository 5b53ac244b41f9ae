// `braid doctor --write-cluster`, which times the machine for many seconds.

#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/tools/plan/support.h"

namespace braid::test {
namespace {

TEST(Calibration, WritesAFileToPlanWithAndNeverOverAnother) {
  const TemporaryFolder folder;
  const std::vector<std::string> command{"braid", "doctor", "--quick", "--write-cluster", folder / "here.yaml"};
  Process doctor(command);
  ASSERT_EQ(doctor.wait(), 0) << doctor.output() << doctor.errors();
  const Cluster cluster = load_cluster(folder / "here.yaml");
  EXPECT_EQ(cluster.nodes, 1);
  EXPECT_NE(cluster.node.link_latency_us, cluster_for({}).node.link_latency_us);
  EXPECT_TRUE(make_plan(tiny("parallel.data=2"), cluster).fits());

  Process again(command);
  EXPECT_EQ(again.wait(), 2);
  EXPECT_TRUE(contains(again.errors(), {"here.yaml exists already"}));
}

}  // namespace
}  // namespace braid::test
