// Several launchers, which stand for nodes, over loopback.

#include "tests/tools/cli/launchers.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using Lines = std::multiset<std::string>;

class Nodes : public Launchers {
 protected:
  Words fixed(int node_rank, const std::string& nodes = "2") const {
    return {"braidrun", "--nnodes", nodes, "--node-rank", std::to_string(node_rank), "--master-port", port_};
  }

  Words elastic(const std::string& range, bool leads) const {
    return {"braidrun",
            "--nnodes",
            range,
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:" + port_,
            fmt::format("--rdzv-conf=is_host={},last_call_timeout=0,keep_alive_interval=1,keep_alive_max_attempt=2",
                        leads)};
  }

  /// Leaves its process id in RANK-of-SIZE, and runs until it is asked to stop or the file `done` exists.
  Words worker() const {
    return script(
        "name=$RANK-of-$WORLD_SIZE; trap 'touch saved-$name; exit 75' TERM HUP; echo $name "
        "$TORCHELASTIC_RESTART_COUNT; "
        "echo $$ > new-$name; mv new-$name $name; until [ -e done ]; do sleep 0.02; done");
  }

  pid_t process_of(const std::string& name) const { return std::stoi(read_file(folder_ / name)); }
  bool lives(const std::string& name) const { return kill(process_of(name), 0) == 0; }

  std::string port_ = free_port();
};

TEST_F(Nodes, RanksFollowTheNodeRanksWhateverTheOrderOfArrival) {
  const Words show = script(
      "echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $GROUP_RANK $GROUP_WORLD_SIZE; echo "
      "$MASTER_ADDR:$MASTER_PORT >> masters");
  Process last(fixed(2, "3") + show);
  Process first(fixed(0, "3") + show);
  Process middle(fixed(1, "3") + Words{"--nproc-per-node=2"} + show);
  for (Process* node : {&first, &middle, &last}) EXPECT_EQ(node->wait(), 0) << node->errors();
  EXPECT_EQ(first.output(), "0 0 4 1 0 3\n");
  EXPECT_EQ(lines_of(middle.output()), (Lines{"1 0 4 2 1 3", "2 1 4 2 1 3"}));
  EXPECT_EQ(last.output(), "3 0 4 1 2 3\n");
  const Lines masters = lines_of(read_file(folder_ / "masters"));
  EXPECT_EQ(masters.count(*masters.begin()), 4);
}

TEST_F(Nodes, OneCommandServesAllNodesAndTrains) {
  const Words command = Words{"braidrun",
                              "--nnodes=2",
                              "--nproc-per-node=2",
                              "--rdzv-backend=c10d",
                              "--rdzv-id=job",
                              "--rdzv-endpoint=localhost:" + port_,
                              Process::program("braid")} +
                        train();
  Process one(command);
  Process other(command);
  EXPECT_EQ(one.wait(), 0) << one.errors();
  EXPECT_EQ(other.wait(), 0) << other.errors();
  EXPECT_TRUE(contains(one.output() + other.output(), {"data 4"}));
}

TEST_F(Nodes, AFailureRestartsAllNodesAndThenEndsThemAll) {
  const Words rest = Words{"--max-restarts=1"} + script(
                                                     "n=$TORCHELASTIC_RESTART_COUNT; touch $RANK.$n; [ $RANK = 0 ] && "
                                                     "exec sleep 100; until [ -e 0.$n ]; do sleep 0.01; done; exit 9");
  Process leader(fixed(0) + rest);
  Process follower(fixed(1) + rest);
  for (Process* node : {&leader, &follower}) {
    EXPECT_EQ(node->wait(), 9);
    EXPECT_TRUE(
        contains(node->errors(), {"rank 1 on node 1 (" + host_name() + ") exited with status 9", "restart 1 of 1"}));
  }
  EXPECT_TRUE(fs::exists(folder_ / "0.1"));
}

TEST_F(Nodes, ASignalToEitherLauncherStopsAllRanks) {
  for (const bool to_leader : {true, false}) {
    Process leader(fixed(0) + Words{"--max-restarts=1"} + worker());
    Process follower(fixed(1) + worker());
    ASSERT_TRUE(appears("0-of-2") && appears("1-of-2"));
    kill((to_leader ? leader : follower).id(), SIGTERM);
    for (Process* node : {&leader, &follower}) EXPECT_EQ(node->wait(), 75) << node->errors();
    for (const char* name : {"0-of-2", "1-of-2", "saved-0-of-2", "saved-1-of-2"})
      EXPECT_TRUE(fs::remove(folder_ / name));
  }
}

TEST_F(Nodes, AHangUpAlsoStopsTheRanksOfANodeUnderNohup) {
  const auto start = [&](const std::string& disposition, Words launcher) {
    launcher.front() = Process::program(launcher.front());
    return with_environment({disposition}) + launcher + worker();
  };
  Process leader(start("--ignore-signal=HUP", fixed(0)));
  Process follower(start("--default-signal=HUP", fixed(1)));
  ASSERT_TRUE(appears("0-of-2") && appears("1-of-2"));
  kill(follower.id(), SIGHUP);
  for (Process* node : {&leader, &follower}) EXPECT_EQ(node->wait(), 75) << node->errors();
  EXPECT_TRUE(fs::exists(folder_ / "saved-0-of-2") && fs::exists(folder_ / "saved-1-of-2"));
}

TEST_F(Nodes, ANodeWithAHomeOfItsOwnIsToldWhatToCopy) {
  Process leader(fixed(0) + script("true"));
  const TemporaryHome another;
  Process refused(fixed(1) + script("true"));
  EXPECT_EQ(refused.wait(), 2);
  EXPECT_TRUE(contains(refused.errors(), {(another / secret_file).string(), "scp -p ~/.braid-job-secret"}));
  fs::copy_file(home_ / secret_file, another / secret_file, fs::copy_options::overwrite_existing);
  Process follower(fixed(1) + script("true"));
  for (Process* node : {&leader, &follower}) EXPECT_EQ(node->wait(), 0) << node->errors();
}

TEST_F(Nodes, LosingEitherLauncherEndsAFixedJob) {
  for (const bool leader_dies : {true, false}) {
    Process leader(fixed(0) + worker());
    Process follower(fixed(1) + worker());
    ASSERT_TRUE(appears("0-of-2") && appears("1-of-2"));
    kill((leader_dies ? leader : follower).id(), SIGKILL);
    Process& survivor = leader_dies ? follower : leader;
    EXPECT_EQ(survivor.wait(), 1);
    EXPECT_TRUE(contains(survivor.errors(), {leader_dies ? "the leading node" : "node 1", "was lost"}));
    EXPECT_TRUE(eventually([&] { return !lives("0-of-2") && !lives("1-of-2"); }));
    for (const char* name : {"0-of-2", "1-of-2"}) fs::remove(folder_ / name);
  }
}

TEST_F(Nodes, JoiningAndLeavingSaveFirstAndUseNoRestart) {
  Process leader(elastic("1:2", true) + worker());
  ASSERT_TRUE(appears("0-of-1"));
  Process follower(elastic("1:2", false) + worker());
  ASSERT_TRUE(appears("0-of-2") && appears("1-of-2"));
  EXPECT_TRUE(fs::exists(folder_ / "saved-0-of-1"));

  fs::remove(folder_ / "0-of-1");
  kill(follower.id(), SIGTERM);
  EXPECT_EQ(follower.wait(), 75);
  ASSERT_TRUE(appears("0-of-1"));
  EXPECT_TRUE(fs::exists(folder_ / "saved-0-of-2") && fs::exists(folder_ / "saved-1-of-2"));
  folder_.write("done", "");
  EXPECT_EQ(leader.wait(), 0);
  EXPECT_EQ(leader.output(), "0-of-1 0\n0-of-2 0\n0-of-1 0\n");
}

TEST_F(Nodes, ASpareReplacesALostNode) {
  Process leader(elastic("2", true) + worker());
  Process lost(elastic("2", false) + worker());
  ASSERT_TRUE(appears("1-of-2"));
  Process spare(elastic("2", false) + worker());
  kill(lost.id(), SIGSTOP);  // the spare comes while the leader waits for a heartbeat
  ASSERT_TRUE(eventually([&] { return !spare.output().empty(); })) << leader.errors();
  folder_.write("done", "");
  for (Process* node : {&leader, &spare}) EXPECT_EQ(node->wait(), 0);
  EXPECT_EQ(spare.output(), "1-of-2 0\n");
  EXPECT_TRUE(contains(leader.errors(), {"node 1", "silent for 3 s"}));
}

TEST_F(Nodes, AFollowerWithoutItsLeaderKillsItsRanksAndJoinsTheNext) {
  std::optional<Process> leader(elastic("1:2", true) + worker());
  Process follower(elastic("1:2", false) + worker());
  ASSERT_TRUE(appears("1-of-2"));
  kill(leader->id(), SIGSTOP);
  EXPECT_TRUE(eventually([&] { return !lives("1-of-2"); }));
  fs::remove(folder_ / "1-of-2");
  leader.reset();
  ASSERT_TRUE(eventually([&] { return Listener::try_at({"127.0.0.1", std::stoi(port_)}).has_value(); }));
  leader.emplace(elastic("1:2", true) + worker());
  ASSERT_TRUE(appears("1-of-2"));
  folder_.write("done", "");
  for (Process* node : {&*leader, &follower}) EXPECT_EQ(node->wait(), 0) << node->errors();
}

TEST_F(Nodes, ANodeThatDoesNotFitIsRefusedAndTheJobGoesOn) {
  Process leader(fixed(0) + worker());
  Process follower(fixed(1) + worker());
  ASSERT_TRUE(appears("1-of-2"));
  for (const auto& [start, culprit] : {std::pair{fixed(1), "--node-rank 1"},
                                       {fixed(2, "3"), "--nnodes"},
                                       {fixed(1) + Words{"--rdzv-id=other"}, "--rdzv-id"}}) {
    Process misfit(start + worker());
    EXPECT_EQ(misfit.wait(), 2);
    EXPECT_TRUE(contains(misfit.errors(), {culprit}));
  }
  folder_.write("done", "");
  for (Process* node : {&leader, &follower}) EXPECT_EQ(node->wait(), 0) << node->errors();
}

TEST_F(Nodes, NobodyWaitsForeverForTheOthers) {
  for (const auto& [node_rank, message] : {std::pair{0, "only 1 of 2 nodes"}, {1, "no leading node"}}) {
    Process alone(fixed(node_rank) + Words{"--rdzv-conf=join_timeout=0.2"} + worker());
    EXPECT_EQ(alone.wait(), 1);
    EXPECT_TRUE(contains(alone.errors(), {message}));
  }
}

}  // namespace
}  // namespace braid::test
