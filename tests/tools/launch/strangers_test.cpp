// A second user beside a job that has only its defaults.

#include <grp.h>
#include <sched.h>

#include "comm/store/handshake.h"
#include "tests/comm/home.h"
#include "tests/comm/processes.h"
#include "tests/tools/launch/machines.h"

namespace braid::test {
namespace {

constexpr uid_t nobody = 65534;

/// In each test a stranger's `braid` asks for a place that is still free, and then the job's own rank takes it.
class Stranger : public Machines {
 protected:
  int run_with(const std::string& script) {
    return run(fmt::format("make-stranger {}\n{}", source_path("tests/fixtures/tiny.yaml").string(), script),
               train("parallel.data=1"));
  }

  void expect_refused(std::initializer_list<std::string_view> parts) const {
    EXPECT_TRUE(contains(read_file(folder_ / "stranger.log"), parts));
    expect_usual_result("parallel.data=1");
  }
};

TEST_F(Stranger, CannotJoinRankZerosStoreOnOneMachine) {
  folder_.write("job", R"sh(
    export WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_PORT=29500
    RANK=0 LOCAL_RANK=0 $PROGRAM &
    until name=$(grep -om1 '@braid-.*' /proc/net/unix); do sleep 0.05; done
    BRAID_STORE="$name/torchrun  29500" RANK=1 LOCAL_RANK=1 as-stranger
    RANK=1 LOCAL_RANK=1 $PROGRAM
    wait $!)sh");
  ASSERT_EQ(run_with("on node1 bash -e job"), 0) << printed();
  expect_refused({"belongs to another user (uid 0)", "status 1"});
  EXPECT_TRUE(is_empty(folder_ / "home")) << "one machine needs no secret";
}

TEST_F(Stranger, CannotJoinBraidrunOnOneMachineEvenWithARanksVariables) {
  const std::string script = R"sh(
    echo '[ $RANK = 0 ] || { ss --no-header --listening --tcp >ports; as-stranger; }; exec $PROGRAM' >rank
    on node1 braidrun --nproc-per-node=2 sh rank)sh";
  ASSERT_EQ(run_with(script), 0) << printed();
  expect_refused({"belongs to another user (uid 0)", "status 1"});
  EXPECT_EQ(read_file(folder_ / "ports"), "");
  EXPECT_TRUE(is_empty(folder_ / "home")) << "one machine needs no secret";
}

TEST_F(Stranger, CannotJoinRankZerosStoreFromAnotherMachine) {
  const std::string script = R"sh(
    export WORLD_SIZE=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 MASTER_ADDR=node1 MASTER_PORT=29500
    RANK=0 on node1 $PROGRAM &
    RANK=1 on node2 as-stranger
    RANK=1 on node2 $PROGRAM
    wait $!)sh";
  ASSERT_EQ(run_with(script), 0) << printed();
  expect_refused({"node1:29500", "has another secret", "status 1"});
}

TEST_F(Stranger, CannotJoinBraidrunAsANodeOrAsARank) {
  const std::string script = R"sh(
    start='braidrun --nnodes=2 --master-addr=node1'
    echo 'as-stranger; exec $PROGRAM' >rank
    on node1 $start $PROGRAM &
    on node2 as-stranger $start --node-rank=1
    on node2 $start --node-rank=1 sh rank
    wait $!)sh";
  ASSERT_EQ(run_with(script), 0) << printed();
  expect_refused(
      {"braidrun: node1:29500 serves another job, or has another secret", "status 2", "braid: 10.77.0.1:", "status 1"});
}

// The stranger's own `braid` turns back first, so these tests play the side that it would not.
class OtherUser : public testing::Test {
 protected:
  void SetUp() override {
    Child probe([] { return unshare(CLONE_NEWNET); });
    if (geteuid() != 0 || probe.wait() != 0) GTEST_SKIP() << "another user and a namespace need root";
  }

  static void become_nobody() { check_system(setgroups(0, nullptr) | setgid(nobody) | setuid(nobody), "change user"); }

  static void in_own_network(const std::function<void()>& body) {
    Child child([&] {
      check_system(unshare(CLONE_NEWNET), "make a namespace");
      body();
      return HasFailure() ? 1 : 0;
    });
    EXPECT_EQ(child.wait(), 0);
  }
};

TEST_F(OtherUser, GetsNotEvenAChallengeFromAUnixSocket) {
  in_own_network([] {
    Listener listener = Listener::local();
    Child stranger([&] {
      become_nobody();
      Connection connection(connect_to(listener.address, Seconds(20)));
      const bool dropped = eventually([&] { return connection.transfer(), !connection.open(); });
      return dropped && !connection.receive() ? 0 : 1;
    });
    const StoreServer server(std::move(listener), 2);
    EXPECT_EQ(stranger.wait(), 0);
  });
}

TEST_F(OtherUser, WhoTookTheStoresNameFirstGetsNoRank) {
  in_own_network([] {
    const StoreAddress address{"@braid-0-taken", 0, "a job"};
    check_system(seteuid(nobody), "change user");
    Listener listener = Listener::at(address);
    check_system(seteuid(0), "change back");
    const StoreServer server(std::move(listener), 2);  // it would admit this process
    EXPECT_TRUE(throws<AuthenticationError>([&] { Store(address, 1, 2); }, {address.host, "another user (uid 65534)"}));
  });
}

TEST_F(OtherUser, CannotPlantASecret) {
  const TemporaryHome home;
  const std::filesystem::path file = home.write(secret_file, "a secret that nobody knows");
  permissions(file, std::filesystem::perms{0600});
  ASSERT_EQ(chown(file.c_str(), nobody, nobody), 0);
  EXPECT_TRUE(throws<ConfigError>(job_secret, {file.string(), "belongs to another user"}));
}

}  // namespace
}  // namespace braid::test
