// Jobs of other launchers, played by their variables. tests/tools/launch has the real ones.

#include "comm/store/environment.h"

#include <sstream>

#include <fcntl.h>
#include <fmt/core.h>

#include <braid/core/host.h>
#include "tests/comm/processes.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace braid::test {
namespace {

/// Replaces the environment with these assignments, which spaces separate.
void set_environment(const std::string& assignments) {
  clearenv();
  std::istringstream words(assignments);
  for (std::string name, value; std::getline(words >> std::ws, name, '=') && words >> value;) {
    setenv(name.c_str(), value.c_str(), 1);
  }
}

std::optional<RankEnvironment> environment_in(const std::string& assignments) {
  set_environment(assignments);
  return read_rank_environment();
}

class Environment : public testing::Test {
 protected:
  void SetUp() override {
    for (char** entry = environ; *entry != nullptr; ++entry) saved_.emplace_back(*entry);
  }
  void TearDown() override {
    clearenv();
    for (const std::string& entry : saved_) {
      setenv(entry.substr(0, entry.find('=')).c_str(), entry.substr(entry.find('=') + 1).c_str(), 1);
    }
  }

  const std::string torchrun_ =
      " RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_ADDR=head MASTER_PORT=29500 ";
  const std::string mpirun_ =
      " OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=2"
      " PMIX_NAMESPACE=77 ";
  const std::string hydra_ = " PMI_RANK=4 PMI_SIZE=5 PMI_FD=999 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 ";
  const std::string sbatch_ = " SLURM_JOB_ID=41 SLURM_NTASKS=9 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 ";
  const std::string srun_ = sbatch_ +
                            "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=9 SLURM_STEP_TASKS_PER_NODE=3,2(x2),1(x2)"
                            " SLURM_STEP_NODELIST=r[1-2]n[07,09-12],login ";

 private:
  std::vector<std::string> saved_;
};

TEST_F(Environment, ABatchScriptOrASingleProcessIsNoRank) {
  for (const std::string& variables :
       {std::string(), sbatch_, srun_ + "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0",
        srun_ + "RANK=0 WORLD_SIZE=1 LOCAL_WORLD_SIZE=1", hydra_ + "PMI_SIZE=1", sbatch_ + "WORLD_SIZE=8",
        sbatch_ + "RANK=16", sbatch_ + "FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1"}) {
    EXPECT_FALSE(environment_in(variables)) << variables;
  }
}

TEST_F(Environment, TheInnermostLauncherCounts) {
  EXPECT_EQ(environment_in(srun_ + "RANK=0 WORLD_SIZE=2")->size, 9);
  EXPECT_EQ(environment_in(srun_ + mpirun_ + "MASTER_ADDR=head")->size, 6);
  EXPECT_EQ(environment_in(srun_ + "PMI_RANK=0 PMI_SIZE=9")->size, 9);
  EXPECT_EQ(environment_in(srun_ + hydra_ + "MASTER_ADDR=head MASTER_PORT=7")->size, 5);
  EXPECT_EQ(environment_in(srun_ + mpirun_ + torchrun_)->size, 4);
  EXPECT_TRUE(environment_in(srun_ + torchrun_ + "BRAID_STORE=[::1]:5/job")->supervised);
}

TEST_F(Environment, SlurmsListsAreRead) {
  EXPECT_EQ(environment_in(srun_)->store.host, "r1n07");
  EXPECT_EQ(environment_in(srun_ + "SLURM_STEP_NODELIST=a,b[1-2]")->store.host, "a");
  EXPECT_EQ(environment_in(srun_ + "MASTER_ADDR=[fd00::1] BRAID_PORT=7")->store.endpoint(), "[fd00::1]:7");
  for (int node = 0; const int tasks : {3, 2, 2, 1, 1}) {
    EXPECT_EQ(environment_in(srun_ + fmt::format("SLURM_NODEID={}", node++))->local_size, tasks);
  }
  EXPECT_NE(environment_in(srun_)->store.job, environment_in(srun_ + "SLURM_STEP_ID=1")->store.job);
}

TEST_F(Environment, ThePortOfTorchrunsAgentIsLeftAlone) {
  EXPECT_EQ(environment_in(torchrun_)->store.endpoint(), "head:29500");
  const std::string agent = torchrun_ + "TORCHELASTIC_USE_AGENT_STORE=True ";
  const StoreAddress address = environment_in(agent)->store;
  EXPECT_LT(address.port, 29400);
  EXPECT_NE(environment_in(agent + "MASTER_PORT=29501")->store.port, address.port);
  EXPECT_EQ(environment_in(agent + "TORCHELASTIC_RESTART_COUNT=1")->store.text(), address.text());
}

TEST_F(Environment, BadVariablesAreNamed) {
  const std::map<std::string, std::string> cases{
      {"RANK=0 WORLD_SIZE=4", "LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_PORT, MASTER_ADDR must be set"},
      {"RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4", "LOCAL_RANK, MASTER_PORT must be set"},
      {"NODE_RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=1", "so RANK, LOCAL_RANK, LOCAL_WORLD_SIZE must be set"},
      {"RANK=1 LOCAL_RANK=1", "WORLD_SIZE"},
      {"BRAID_STORE=nonsense", "RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE must be set"},
      {hydra_, "MASTER_ADDR, MASTER_PORT must be set"},
      {hydra_ + "PMI_SIZE=2 PMI_RANK=1", "PMI_FD should be a socket"},
      {"MPI_LOCALNRANKS=1 MPI_LOCALRANKID=0 PMI_ID=3", "-pmi-port"},
      {torchrun_ + "BRAID_STORE=nonsense", "BRAID_STORE is 'nonsense'"},
      {torchrun_ + "RANK=3x", "RANK is '3x'"},
      {torchrun_ + "RANK=4", "no rank 4"},
      {torchrun_ + "BRAID_PORT=65536", "BRAID_PORT is 65536"},
      {mpirun_, "set MASTER_ADDR"},
      {srun_ + "SLURM_NODEID=5", "no count for node 5"},
      {srun_ + "SLURM_STEP_TASKS_PER_NODE=2(x", "SLURM_STEP_TASKS_PER_NODE"}};
  for (const auto& [variables, part] : cases) {
    set_environment(variables);
    EXPECT_TRUE(throws<ConfigError>(read_rank_environment, {part}));
  }
}

TEST_F(Environment, ALauncherWhoseCopiesCannotMeetIsRefusedByName) {
  const std::map<std::string, std::string> cases{{"FLUX_TASK_RANK=0 FLUX_JOB_SIZE=2 PMI_RANK=0 PMI_SIZE=2", "Flux"},
                                                 {"MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2", "MVAPICH"},
                                                 {"HOROVOD_RANK=1 HOROVOD_SIZE=2", "horovodrun"},
                                                 {"PALS_RANKID=0", "PALS"},
                                                 {"PMI_RANK=0 PMI_SIZE=2", "PMI_RANK"},
                                                 {"PMIX_RANK=0", "PMIX_RANK"}};
  for (const auto& [variables, name] : cases) {
    set_environment(variables);
    EXPECT_TRUE(throws<ConfigError>(read_rank_environment, {name, "braidrun"}));
    EXPECT_EQ(environment_in(variables + torchrun_)->size, 4);
  }
}

TEST_F(Environment, OfSrunsInteractiveStepOnlyWhatTheShellStartsIsNoRank) {
  const Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY), "open a terminal");
  ASSERT_EQ(unlockpt(terminal.get()), 0);
  Child task([&] {
    const std::string interactive = srun_ + "SLURM_PTY_PORT=1 SLURM_TASK_PID=";
    setsid();
    EXPECT_TRUE(environment_in(interactive + std::to_string(getppid())));
    const Descriptor controlling(open(ptsname(terminal.get()), O_RDWR), "take the terminal");
    EXPECT_FALSE(environment_in(interactive + std::to_string(getppid())));
    EXPECT_TRUE(environment_in(interactive + std::to_string(getpid())));
    return HasFailure() ? 1 : 0;
  });
  EXPECT_EQ(task.wait(), 0);
}

TEST_F(Environment, TheJobsIdIsTorchrunsOrElseSlurms) {
  for (const auto& [variables, id] : std::map<std::string, std::string>{{"TORCHELASTIC_RUN_ID=none", ""},
                                                                        {srun_ + "TORCHELASTIC_RUN_ID=none", "41"},
                                                                        {srun_ + "TORCHELASTIC_RUN_ID=x", "x"}}) {
    set_environment(variables);
    EXPECT_EQ(World().job_id(), id);
  }
}

/// Runs three ranks whose first hosts the store, as `braid train` would, and returns what they print. Rank 0 comes
/// last.
std::vector<std::string> messages_of(int victim, const std::function<void(World&)>& body, int programs = 1) {
  const TemporaryFolder folder;
  const auto run = [&] {
    World world = World::from_environment().value();
    try {
      body(world);
    } catch (const Error& error) {
      if (world.report_failure(error)) folder.write(std::to_string(world.rank()), error.what());
    }
  };
  std::map<int, Child> children;
  for (const int rank : {2, 1, 0}) {
    children.try_emplace(rank, [&] {
      set_environment(
          fmt::format("RANK={0} LOCAL_RANK={0} WORLD_SIZE=3 LOCAL_WORLD_SIZE=3 MASTER_PORT=1 "
                      "TORCHELASTIC_RUN_ID={1}",
                      rank, getppid()));
      for (int program = 0; program < programs; ++program) run();
      return testing::Test::HasFailure() ? 1 : 0;
    });
  }
  std::vector<std::string> messages;
  for (auto& [rank, child] : children) {
    if (rank == victim) continue;
    EXPECT_EQ(child.wait(), 0) << "rank " << rank;
    const std::filesystem::path file = folder / std::to_string(rank);
    if (exists(file)) messages.push_back(read_file(file));
  }
  return messages;
}

TEST(HostedStore, OutlastsRankZerosWorkAndServesOneProgramAfterAnother) {
  const auto body = [](World& world) {
    world.barrier();
    if (world.rank() == 0) return;
    EXPECT_TRUE(eventually([&] { return world.has_left(0); }));
    world.all_gather("a pair", std::array{1, 2}, "");
    if (world.rank() == 2) std::this_thread::sleep_for(Seconds(0.2));  // rank 1 finds the old store meanwhile
  };
  EXPECT_EQ(messages_of(-1, body, 2), std::vector<std::string>{});
}

TEST(HostedStore, AnErrorOfAllRanksIsPrintedOnce) {
  EXPECT_EQ(messages_of(-1, [](World&) { throw ConfigError("no such key"); }), std::vector<std::string>{"no such key"});
}

TEST(HostedStore, ARankThatCannotEndHasAnotherSpeakForIt) {
  const auto body = [](World& world) { world.rank() == 1 ? world.end_job("the GPU is stuck") : world.barrier(); };
  EXPECT_EQ(messages_of(-1, body), std::vector<std::string>{"the GPU is stuck"});
}

class HostedVictim : public testing::TestWithParam<std::tuple<int, int>> {};

TEST_P(HostedVictim, IsNamedInOneMessage) {
  const auto [victim, signal] = GetParam();
  const std::vector<std::string> messages = messages_of(victim, [victim, signal](World& world) {
    world.barrier();
    world.barrier();
    std::this_thread::sleep_for(Seconds(0.1));  // for the server's answer to reach the others
    if (world.rank() == victim) raise(signal);
    if (signal == SIGSTOP) world.set_timeout(Seconds(0.7));
    world.all_gather("the vote", "");
  });
  ASSERT_EQ(messages.size(), 1);
  EXPECT_TRUE(contains(messages[0], {fmt::format("rank {} {}", victim, signal == SIGSTOP ? "is frozen" : "has ended"),
                                     fmt::format("rank {} on {}", victim, host_name()), "waiting in the vote"}));
}

INSTANTIATE_TEST_SUITE_P(, HostedVictim, testing::Combine(testing::Values(0, 1), testing::Values(SIGKILL, SIGSTOP)));

TEST(RankStatus, PutsSuspectsFirstAndStaysShort) {
  using State = RankStatus::State;
  std::vector<RankStatus> ranks;
  ranks.reserve(1000);
  for (int rank = 0; rank < 1000; ++rank) ranks.push_back({rank, State::running, "a", {"a sum", "a send"}});
  ranks[1].activity.waiting = "";
  ranks[5] = {5, State::silent, "b", {"a receive", "a send"}};
  ranks[6] = {6};
  EXPECT_EQ(describe_ranks(ranks),
            "\n  rank 5 on b: silent, last seen in a receive, after a send"
            "\n  rank 6: never joined the job"
            "\n  rank 1 on a: waiting for nobody, after a send"
            "\n  ranks 0, 2-4, 7-999: waiting in a sum");
  for (int rank = 7; rank < 1000; ++rank) ranks[rank].activity.waiting = std::to_string(rank);
  EXPECT_TRUE(describe_ranks(ranks).ends_with("rank 11: waiting in 11\n  and 988 more"));
}

}  // namespace
}  // namespace braid::test
