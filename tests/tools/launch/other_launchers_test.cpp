// `braid` under the real torchrun, Open MPI, MPICH and Slurm, on the two machines that bin/in-cluster makes.

#include "tests/tools/launch/machines.h"

namespace braid::test {
namespace {

/// Shell commands that start four ranks of the program in $PROGRAM.
struct Launcher {
  std::string name;
  std::string program;
  std::string rank_variable;
  std::string on_one_node;
  std::string on_two_nodes;

  friend std::ostream& operator<<(std::ostream& stream, const Launcher& launcher) { return stream << launcher.name; }
};

const Launcher torchrun{
    "torchrun", "torchrun", "RANK", "on node1 torchrun --nproc-per-node=4 --no-python $PROGRAM",
    on_both_nodes("torchrun --nnodes=2 --node-rank=$N --master-addr=node1 --nproc-per-node=2 --no-python $PROGRAM")};

const Launcher open_mpi{"open_mpi", "mpirun.openmpi", "OMPI_COMM_WORLD_RANK",
                        "on node1 mpirun.openmpi --host node1:4 --bind-to none $PROGRAM",
                        "on node1 mpirun.openmpi --host node1:2,node2:2 --bind-to none $PROGRAM"};

const Launcher mpich{"mpich", "mpiexec.hydra", "PMI_RANK", "on node1 mpiexec.hydra -n 4 $PROGRAM",
                     "MASTER_ADDR=node1 MASTER_PORT=29500 on node1 mpiexec.hydra -disable-auto-cleanup -n 4 -hosts "
                     "node1:2,node2:2 $PROGRAM"};

const Launcher srun{"srun", "srun", "SLURM_PROCID", "on node1 srun --nodes=1 --ntasks=4 --wait=5 $PROGRAM",
                    "on node1 srun --nodes=2 --ntasks-per-node=2 --distribution=cyclic --wait=5 $PROGRAM"};

class AnyLauncher : public Machines, public testing::WithParamInterface<Launcher> {
 protected:
  std::string launcher() const override { return GetParam().program; }

  // Signals a rank in the middle of a long run on two nodes, and then does `more`.
  int lose_rank(int rank, std::string_view signal, std::string_view settings = "", std::string_view more = "") {
    return run(fmt::format("{{ await-steps 20; sleep 0.3; signal-rank {} {}={}; {} }} &\n({}) 2> >(tee errors >&2)",
                           signal, GetParam().rank_variable, rank, more, GetParam().on_two_nodes),
               train(fmt::format("train.steps=1000000 {}", settings)));
  }
};

TEST_P(AnyLauncher, TrainsOnOneNode) {
  ASSERT_EQ(run(GetParam().on_one_node, train()), 0) << printed();
  EXPECT_TRUE(contains(printed(), {"(sysv, self)"}));
  EXPECT_FALSE(exists(folder_ / "home/.braid-job-secret"));
  expect_usual_result();
}

TEST_P(AnyLauncher, TrainsOnTwoNodesOverTheCable) {
  ASSERT_EQ(run(GetParam().on_two_nodes, train()), 0) << printed();
  EXPECT_TRUE(contains(printed(), {"on cable"}));
  expect_usual_result();
}

TEST_P(AnyLauncher, ABadSettingIsReportedOnce) {
  EXPECT_GT(run(GetParam().on_two_nodes, train("train.stepz=1")), 0);
  EXPECT_EQ(occurrences(printed(), "braid: "), 1) << printed();
  EXPECT_TRUE(contains(printed(), {"stepz"}));
}

TEST_P(AnyLauncher, AKilledRankIsNamedOnce) {
  EXPECT_GT(lose_rank(3, "KILL"), 0);
  EXPECT_EQ(occurrences(printed(), "braid: "), 1) << printed();
  EXPECT_TRUE(contains(printed(), {"rank 3 on node2: ended", "waiting in", "in group '"}));
}

TEST_P(AnyLauncher, TheStoresRankIsNamedOnceIfItFreezes) {
  // Launchers take up to 30 s to kill a stopped process, so the test does that once the message is out.
  const std::string then_kill =
      fmt::format("until grep -q frozen errors; do sleep 0.1; done; signal-rank KILL {}=0;", GetParam().rank_variable);
  EXPECT_GT(lose_rank(0, "STOP", "parallel.timeout_s=4", then_kill), 0);
  EXPECT_EQ(occurrences(printed(), "braid: "), 1) << printed();
  EXPECT_TRUE(contains(printed(), {"rank 0 is frozen", "rank 0 on node1: silent", "waiting in"}));
}

INSTANTIATE_TEST_SUITE_P(, AnyLauncher, testing::Values(torchrun, open_mpi, mpich, srun),
                         testing::PrintToStringParamName());

class Torchrun : public Machines {
  std::string launcher() const override { return torchrun.program; }
};

TEST_F(Torchrun, TwoJobsShareAMachine) {
  const std::string script = R"(
    on node1 torchrun --nproc-per-node=4 --master-port=29500 --no-python $PROGRAM &
    on node1 torchrun --nproc-per-node=4 --master-port=29501 --no-python $PROGRAM optimizer.lr=0.2 output=$PWD/other
    wait $!)";
  ASSERT_EQ(run(script, train("train.steps=100")), 0) << printed();
  expect_usual_result("train.steps=100");
  expect_usual_result("train.steps=100 optimizer.lr=0.2", "other");
}

TEST_F(Torchrun, ARestartedJobMeetsAgainAndFinishes) {
  const std::string settings = "train.steps=300 checkpoint.every=10";
  const std::string script = "{ await-steps 20; signal-rank KILL RANK=0; touch killed; } &\n" +
                             on_both_nodes(
                                 "torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=node1 --rdzv-id=7 "
                                 "--max-restarts=1 --nproc-per-node=2 --no-python $PROGRAM");
  ASSERT_EQ(run(script, train(settings)), 0) << printed();
  EXPECT_TRUE(exists(folder_ / "killed"));
  EXPECT_EQ(occurrences(printed(), "on cable"), 2) << printed();
  expect_usual_result(settings);
}

class Mpich : public Machines {
  std::string launcher() const override { return mpich.program; }
};

TEST_F(Mpich, TwoJobsShareAMachine) {
  const std::string script = fmt::format("{0} &\n{0} optimizer.lr=0.2 output=$PWD/other\nwait $!", mpich.on_one_node);
  ASSERT_EQ(run(script, train("train.steps=100")), 0) << printed();
  expect_usual_result("train.steps=100");
  expect_usual_result("train.steps=100 optimizer.lr=0.2", "other");
}

class Slurm : public Machines {
  std::string launcher() const override { return srun.program; }
};

TEST_F(Slurm, ABatchScriptWithoutSrunStartsItsOwnRanks) {
  ASSERT_EQ(run(R"(on node1 "sbatch --wait --nodes=1 --ntasks=4 --wrap '$PROGRAM'")", train()), 0) << printed();
  expect_usual_result();
}

TEST_F(Slurm, AnInteractiveShellIsNoRankButTheTasksThatItStartsAre) {
  const std::string script = R"(
    echo '$PROGRAM && srun --overlap $PROGRAM output=$PWD/nested' >typed
    on node1 "script --quiet --return --command 'srun --nodes=1 --ntasks=4 --pty bash -i' /dev/null" \
      <<<'source typed; exit')";
  ASSERT_EQ(run(script, train()), 0) << printed();
  EXPECT_EQ(occurrences(printed(), "(sysv, self)"), 2) << printed();
  expect_usual_result();
  expect_usual_result("", "nested");
}

TEST_F(Slurm, TheExampleRequeuesItselfAndResumes) {
  const std::string script = fmt::format(R"(
    on node1 sbatch --nodes=2 --ntasks-per-node=2 --output=log {} ${{PROGRAM#braid train}}
    await-steps 20
    on node1 scancel --signal=USR1 1
    until on node1 scontrol show job 1 | grep -E 'JobState=(COMPLETED|FAILED)'; do sleep 0.2; done
    on node1 scontrol show job 1
    cat log)",
                                         source_path("examples/train.sbatch").string());
  ASSERT_EQ(run(script, train("train.steps=300")), 0) << printed();
  EXPECT_TRUE(contains(printed(), {"exit code 75", "JobState=COMPLETED", "Restarts=1"}));
  expect_usual_result("train.steps=300");
}

/// Ranks that are started by hand, with torchrun's variables.
class ByHand : public Machines {
 protected:
  static std::string two_ranks(std::string_view host, std::string_view second_rank = "") {
    return fmt::format(
        "export WORLD_SIZE=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 MASTER_ADDR={} MASTER_PORT=29500\n"
        "export CUDA_VISIBLE_DEVICES=\n"
        "RANK=0 on node1 $PROGRAM & RANK=1 {} on node2 $PROGRAM; wait $!",
        host, second_rank);
  }
};

TEST_F(ByHand, TheDoctorWorksAcrossNodes) {
  ASSERT_EQ(run(two_ranks("node1"), "doctor --quick"), 0) << printed();
  EXPECT_TRUE(contains(printed(), {"on cable", "Collectives over 2 ranks", "All is well"}));
}

TEST_F(ByHand, TrainsOverIpv6) {
  ASSERT_EQ(run(two_ranks("fd77::1"), train("parallel.data=1"), "FAMILY=ipv6"), 0) << printed();
  EXPECT_TRUE(contains(printed(), {"on cable"}));
  expect_usual_result("parallel.data=1");
}

TEST_F(ByHand, AnotherSecretIsRefusedAndNeitherIsPrinted) {
  const std::string script =
      "export BRAID_JOB_SECRET=sesame-sesame-sesame\n" + two_ranks("node1", "BRAID_JOB_SECRET=barley-barley-barley");
  EXPECT_EQ(run(script, train("parallel.data=1")), 1);
  EXPECT_TRUE(contains(printed(), {"rank 1 on node2", "BRAID_JOB_SECRET"}));
  EXPECT_EQ(occurrences(printed(), "sesame") + occurrences(printed(), "barley"), 0);
}

TEST_F(ByHand, ACutCableEndsBothSides) {
  const std::string cut = "{ await-steps 20; ip -n node2 link set cable down; } &\n";
  EXPECT_EQ(run(cut + "trap wait EXIT\n" + two_ranks("node1"),
                train("parallel.data=1 train.steps=1000000 parallel.timeout_s=3")),
            1);
  EXPECT_TRUE(contains(printed(), {"rank 0 on node1: silent", "rank 1 on node2: silent"}));
}

}  // namespace
}  // namespace braid::test
