// `braid` under the real torchrun, mpirun and Slurm, on the two machines that bin/in-cluster makes.

#include <optional>

#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include "support/errors.h"
#include "support/process.h"

namespace braid::test {
namespace {

bool succeeds(const std::string& script) { return Process({"/bin/sh", "-c", script}).wait() == 0; }

int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at != text.npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// Shell commands that start four ranks of the program in $PROGRAM.
struct Launcher {
  std::string name;
  std::string rank_variable;
  std::string preparation;
  std::string on_one_node;
  std::string on_two_nodes;

  friend std::ostream& operator<<(std::ostream& stream, const Launcher& launcher) { return stream << launcher.name; }
};

std::string on_both_nodes(std::string_view command) {
  return fmt::format("(NODE=1; on node2 {0}) & (NODE=0; on node1 {0}) || {{ wait $!; exit 1; }}; wait $!", command);
}

const Launcher torchrun{
    "torchrun", "RANK", "", "on node1 torchrun --nproc-per-node=4 --no-python $PROGRAM",
    on_both_nodes("torchrun --nnodes=2 --node-rank=$NODE --master-addr=node1 --nproc-per-node=2 --no-python $PROGRAM")};

const Launcher mpirun{"mpirun", "OMPI_COMM_WORLD_RANK",
                      "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                      "on node1 mpirun --host node1:4 --bind-to none $PROGRAM",
                      "on node1 mpirun --host node1:2,node2:2 --bind-to none --mca plm_rsh_agent on --mca "
                      "oob_tcp_if_include cable $PROGRAM"};

const Launcher srun{"srun", "SLURM_PROCID", "export SLURM_CONF=$PWD/slurm.conf; start-slurm",
                    "on node1 srun --nodes=1 --ntasks=4 --wait=5 $PROGRAM",
                    "on node1 srun --nodes=2 --ntasks-per-node=2 --distribution=cyclic --wait=5 $PROGRAM"};

class Machines : public testing::Test {
 protected:
  void SetUp() override {
    if (!succeeds("unshare --net --pid --fork --mount-proc ip link add name one type veth peer name two")) {
      GTEST_SKIP() << "namespaces need root and iproute2";
    }
    if (!succeeds("command -v " + launcher().name)) GTEST_SKIP() << launcher().name << " is not in PATH";
  }

  virtual const Launcher& launcher() const = 0;

  /// Returns the script's status. $PROGRAM is `braid` with these arguments.
  int run(const std::string& script, const std::string& arguments, const std::string& variable = "FAMILY=ipv4") {
    process_.emplace(std::vector<std::string>{
        "/usr/bin/env", variable, fmt::format("PATH={}:{}", Process::program(""), std::getenv("PATH")),
        "PROGRAM=braid " + arguments, source_path("tests/other_launchers/bin/in-cluster"), folder_.path(),
        launcher().preparation + "\n" + script});
    return process_->wait();
  }

  std::string train(std::string_view settings = "") const {
    return fmt::format("train {} train.device=cpu parallel.data=2 parallel.pipeline=2 train.steps=5 output={} {}",
                       source_path("tests/fixtures/tiny.yaml").string(), (folder_ / "run").string(), settings);
  }

  std::string printed() const { return process_->output() + process_->errors(); }

  /// Compares the last loss in a run's folder with that of `braid train` alone.
  void expect_usual_result(std::string_view settings = "", const std::string& output = "run") const {
    const std::string alone = fmt::format("{} output={}-alone", settings, (folder_ / output).string());
    ASSERT_TRUE(succeeds(Process::program("braid") + " " + train(alone)));
    const auto last_loss = [&](const std::string& name) {
      const std::string lines = read_file(folder_ / name / "metrics.jsonl");
      return YAML::Load(lines.substr(lines.rfind('{')))["loss"].as<double>();
    };
    EXPECT_EQ(last_loss(output), last_loss(output + "-alone"));
  }

  TemporaryFolder folder_;
  std::optional<Process> process_;
};

class AnyLauncher : public Machines, public testing::WithParamInterface<Launcher> {
 protected:
  const Launcher& launcher() const override { return GetParam(); }

  // Signals a rank in the middle of a long run on two nodes, and then does `more`.
  int lose_rank(int rank, std::string_view signal, std::string_view settings = "", std::string_view more = "") {
    return run(fmt::format("{{ await-steps 20; sleep 0.3; signal-rank {} {}={}; {} }} &\n({}) 2> >(tee errors >&2)",
                           signal, launcher().rank_variable, rank, more, launcher().on_two_nodes),
               train(fmt::format("train.steps=1000000 {}", settings)));
  }
};

TEST_P(AnyLauncher, TrainsOnOneNode) {
  ASSERT_EQ(run(launcher().on_one_node, train()), 0) << printed();
  EXPECT_TRUE(contains(printed(), {"(sysv, self)"}));
  expect_usual_result();
}

TEST_P(AnyLauncher, TrainsOnTwoNodesOverTheCable) {
  ASSERT_EQ(run(launcher().on_two_nodes, train()), 0) << printed();
  EXPECT_TRUE(contains(printed(), {"on cable"}));
  expect_usual_result();
}

TEST_P(AnyLauncher, ABadSettingIsReportedOnce) {
  EXPECT_GT(run(launcher().on_two_nodes, train("train.stepz=1")), 0);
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
      fmt::format("until grep -q frozen errors; do sleep 0.1; done; signal-rank KILL {}=0;", launcher().rank_variable);
  EXPECT_GT(lose_rank(0, "STOP", "parallel.timeout_s=4", then_kill), 0);
  EXPECT_EQ(occurrences(printed(), "braid: "), 1) << printed();
  EXPECT_TRUE(contains(printed(), {"rank 0 is frozen", "rank 0 on node1: silent", "waiting in"}));
}

INSTANTIATE_TEST_SUITE_P(, AnyLauncher, testing::Values(torchrun, mpirun, srun), testing::PrintToStringParamName());

class Torchrun : public Machines {
  const Launcher& launcher() const override { return torchrun; }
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

class Slurm : public Machines {
  const Launcher& launcher() const override { return srun; }
};

TEST_F(Slurm, ABatchScriptWithoutSrunStartsItsOwnRanks) {
  ASSERT_EQ(run(R"(on node1 "sbatch --wait --nodes=1 --ntasks=4 --wrap '$PROGRAM'")", train()), 0) << printed();
  expect_usual_result();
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
  const Launcher& launcher() const override { return shell_; }

  static std::string two_ranks(std::string_view host, std::string_view second_rank = "") {
    return fmt::format(
        "export WORLD_SIZE=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 MASTER_ADDR={} MASTER_PORT=29500\n"
        "export BRAID_JOB_SECRET=sesame CUDA_VISIBLE_DEVICES=\n"
        "RANK=0 on node1 $PROGRAM & RANK=1 {} on node2 $PROGRAM; wait $!",
        host, second_rank);
  }

 private:
  Launcher shell_{"bash"};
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
  EXPECT_EQ(run(two_ranks("node1", "BRAID_JOB_SECRET=barley"), train("parallel.data=1")), 1);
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
