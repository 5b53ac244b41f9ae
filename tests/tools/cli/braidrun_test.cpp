// braidrun on one machine.

#include "tests/tools/cli/launchers.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using Lines = std::multiset<std::string>;

class Braidrun : public Launchers {
 protected:
  /// The folder of the only job that has logged.
  fs::path logs() const { return fs::directory_iterator(folder_ / "logs")->path(); }

  Words logging_{"braidrun", "--nproc-per-node=3", "--log-dir", folder_ / "logs"};
};

TEST_F(Braidrun, TakesEitherSpellingAndDefaultsFromVariables) {
  const Words show = script("echo $RANK $ROLE_NAME $MASTER_PORT $TORCHELASTIC_RUN_ID $TORCHELASTIC_MAX_RESTARTS");
  const std::vector<Words> starts{
      {"braidrun", "--nnodes=1", "--nproc-per-node=2", "--role=r", "--master-port=7", "--rdzv-id=j",
       "--max-restarts=3"},
      {"braidrun", "--nproc_per_node", "2", "--role", "r", "--master_port", "7", "--rdzv_id", "j", "--max_restarts",
       "3", "--no_python", "--rdzv_backend", "c10d", "--rdzv_endpoint", "localhost:0", "--monitor_interval", "5"},
      with_environment({"PET_NPROC_PER_NODE=2", "PET_ROLE=overridden", "PET_MASTER_PORT=7", "PET_RDZV_ID=j",
                        "PET_MAX_RESTARTS=3", "PET_STANDALONE=0", Process::program("braidrun"), "--role=r"})};
  for (const Words& start : starts) {
    Process job(start + show);
    EXPECT_EQ(job.wait(), 0) << job.errors();
    EXPECT_EQ(lines_of(job.output()), (Lines{"0 r 7 j 3", "1 r 7 j 3"}));
  }
}

TEST_F(Braidrun, RefusesByNameWhatItCannotHonour) {
  for (const std::string flag : {"--nnodes=3:2",
                                 "--nnodes=0",
                                 "--nnodes=1:2:3",
                                 "--nproc-per-node=xpu",
                                 "--rdzv-backend=etcd",
                                 "--node-rank=1",
                                 "--rdzv-conf=colour=red",
                                 "--rdzv-conf=join_timeout=soon",
                                 "--rdzv-conf=store_type=file",
                                 "--max-restarts=-1",
                                 "--redirects=4",
                                 "--tee=0:1:2",
                                 "--local-ranks-filter=a",
                                 "--numa-binding=core",
                                 "--master-port=65536",
                                 "--signals-to-handle=SIGKILL",
                                 "--shutdown-timeout=nan",
                                 "--virtual-local-rank",
                                 "--logs-specs=mine",
                                 "--event-log-handler=console",
                                 "--duplicate-stdout-filters=a",
                                 "--duplicate-stderr-filters=a",
                                 "--unheard-of"}) {
    Process job(Words{"braidrun", flag} + script("touch ran"));
    EXPECT_EQ(job.wait(), 2) << flag;
    EXPECT_TRUE(contains(job.errors(), {flag.substr(0, flag.find('='))}));
  }
  Process job(with_environment({"PET_NNODES=many", Process::program("braidrun")}) + script("touch ran"));
  EXPECT_EQ(job.wait(), 2);
  EXPECT_TRUE(contains(job.errors(), {"PET_NNODES", "'many'"}));
  EXPECT_FALSE(fs::exists(folder_ / "ran"));
}

TEST_F(Braidrun, PutsPythonBeforeScriptsAndModulesOnly) {
  const std::string file = folder_.write("train.py", "#!/bin/sh\necho itself\n");
  fs::permissions(file, fs::perms::owner_all);
  const std::vector<std::pair<Words, std::string>> cases{
      {{file, "-m"}, "-u " + file + " -m\n"},
      {{"-m", "package.train", "x"}, "-u -m package.train x\n"},
      {{"--nproc=1", file, "-${local_rank}"}, "-u " + file + " -0\n"},
      {{"--no-python", file}, "itself\n"}};
  for (const auto& [words, output] : cases) {
    Process job(with_environment({"PYTHON_EXEC=echo", Process::program("braidrun")}) + words);
    EXPECT_EQ(job.wait(), 0) << job.errors();
    EXPECT_EQ(job.output(), output);
  }
}

TEST_F(Braidrun, RedirectsTeesAndFiltersEachRanksStreams) {
  Process job(logging_ + Words{"-r", "0:2", "-t", "0:1,2:3", "--local-ranks-filter=0"} +
              script("echo out $RANK; echo error $RANK >&2; printf unfinished"));
  ASSERT_EQ(job.wait(), 0);
  EXPECT_EQ(job.output(), "[default0]:out 0\n[default0]:unfinished\n");
  EXPECT_EQ(job.errors(), "");
  EXPECT_EQ(read_file(logs() / "attempt_0/0/stdout.log"), "out 0\nunfinished");
  EXPECT_EQ(read_file(logs() / "attempt_0/0/stderr.log"), "error 0\n");
  EXPECT_EQ(read_file(logs() / "attempt_0/2/stderr.log"), "error 2\n");
  EXPECT_TRUE(fs::is_empty(logs() / "attempt_0/1"));
}

TEST_F(Braidrun, AnErrorThatWentToAFileIsStillShown) {
  Process job(logging_ + Words{"-r3", Process::program("braid")} + train() + Words{"parallel.tensro=2"});
  EXPECT_EQ(job.wait(), 2);
  EXPECT_TRUE(contains(job.errors(), {"parallel.tensro", "stderr.log"}));
}

TEST_F(Braidrun, RestartsAllRanksAfterAFailureUnderOneRunId) {
  const Words failing_twice = script(
      "echo $TORCHELASTIC_RUN_ID; touch $TORCHELASTIC_RESTART_COUNT.$RANK; [ $TORCHELASTIC_RESTART_COUNT = 2 ] && "
      "exit; "
      "[ $RANK = 1 ] && exit 9; exec sleep 100");
  Process spent(Words{"braidrun", "--nproc-per-node=2", "--max-restarts=1"} + failing_twice);
  EXPECT_EQ(spent.wait(), 9);
  EXPECT_EQ(spent.errors(),
            "braidrun: rank 1 exited with status 9\nbraidrun: restart 1 of 1\nbraidrun: rank 1 exited with status 9\n");

  Process job(logging_ + Words{"--max-restarts=5", "-r1"} + failing_twice);
  EXPECT_EQ(job.wait(), 0);
  EXPECT_TRUE(fs::exists(folder_ / "2.2"));
  EXPECT_GT(read_file(logs() / "attempt_0/1/stdout.log").size(), 1);
  EXPECT_EQ(read_file(logs() / "attempt_0/1/stdout.log"), read_file(logs() / "attempt_2/1/stdout.log"));
}

TEST_F(Braidrun, NeitherAStopNorASignalCausesARestart) {
  Process stopped(Words{"braidrun", "--max-restarts=1"} + script("echo ran; exit 75"));
  EXPECT_EQ(stopped.wait(), 75);
  EXPECT_EQ(stopped.output() + stopped.errors(), "ran\n");

  Process job(Words{"braidrun", "--max-restarts=1", "--signals-to-handle=SIGTERM, SIGUSR2"} +
              script("touch ready; exec sleep 100"));
  ASSERT_TRUE(appears("ready"));
  kill(job.id(), SIGUSR2);
  EXPECT_EQ(job.wait(), 128 + SIGUSR2);
  EXPECT_EQ(job.errors(), "braidrun: the job was ended by SIGUSR2\n");
}

TEST_F(Braidrun, OutlivesItsTerminalUntilTheRanksHaveSaved) {
  Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC), "open a terminal");
  ASSERT_EQ(unlockpt(terminal.get()), 0);
  const Words at_terminal{"--default-signal=HUP",
                          "sh",
                          "-c",
                          "exec setsid --ctty \"$@\" <>\"$0\" >&0 2>&0",
                          ptsname(terminal.get()),
                          Process::program("braidrun"),
                          "--nproc-per-node=2",
                          "--tee=3",
                          "--log-dir",
                          folder_ / "logs"};
  Process job(with_environment(at_terminal) +
              script("trap 'echo saving; sleep 0.3; touch saved.$RANK; exit 75' HUP; touch ready.$RANK; "
                     "while :; do sleep 0.02; done"));
  ASSERT_TRUE(appears("ready.0") && appears("ready.1"));
  terminal.close();
  EXPECT_EQ(job.wait(), 75);
  EXPECT_TRUE(fs::exists(folder_ / "saved.0") && fs::exists(folder_ / "saved.1"));
}

TEST_F(Braidrun, UnderNohupAHangUpStopsNothing) {
  Process job(with_environment({"--ignore-signal=HUP", Process::program("braidrun"), "--shutdown-timeout=0"}) +
              script("kill -HUP $$; touch ready; until [ -e sent ]; do sleep 0.02; done; sleep 0.3"));
  ASSERT_TRUE(appears("ready"));
  kill(job.id(), SIGHUP);
  folder_.write("sent", "");
  EXPECT_EQ(job.wait(), 0) << job.errors();
}

TEST_F(Braidrun, OneMachineNeedsNoHome) {
  Process job(with_environment(
                  {"--unset=HOME", Process::program("braidrun"), "--nproc-per-node=2", Process::program("braid")}) +
              train());
  EXPECT_EQ(job.wait(), 0) << job.errors();
}

TEST_F(Braidrun, BindsRanksToCoresOfTheirOwn) {
  Process job(with_environment({"CUDA_VISIBLE_DEVICES=", Process::program("braidrun"), "--nproc-per-node=2",
                                "--numa-binding=exclusive"}) +
              script("echo $BRAID_RANKS_ON_THESE_CPUS $(grep Cpus_allowed_list /proc/self/status)"));
  if (job.wait() == 2 && contains(job.errors(), {"needs a core for each rank"})) GTEST_SKIP() << "there is one core";
  const Lines lines = lines_of(job.output());
  ASSERT_EQ(lines.size(), 2) << job.errors();
  EXPECT_NE(*lines.begin(), *lines.rbegin());
  EXPECT_TRUE(lines.begin()->starts_with("1 Cpus_allowed_list"));
}

// The others cannot know that it exists, but they know whom they wait for.
TEST_F(Braidrun, ARankThatIsLostBeforeItJoinsIsNamed) {
  for (const std::string signal : {"KILL", "STOP"}) {
    Process job(Words{"braidrun", "--nproc-per-node=2"} +
                script("[ $RANK = 1 ] && kill -" + signal + " $$; exec \"$@\"") + Words{Process::program("braid")} +
                train() + Words{"parallel.timeout_s=1"});
    EXPECT_EQ(job.wait(), 1);
    EXPECT_TRUE(contains(job.errors(), {"rank 1"}));
  }
}

TEST_F(Braidrun, ALostRankLeavesNoSharedMemory) {
  const auto segments_of = [](const std::map<int, pid_t>& ranks) {
    int count = 0;
    for (const std::string& line : lines_of(read_file("/proc/sysvipc/shm"))) {
      std::string skipped;  // key, id, mode and size
      pid_t creator = 0;
      std::istringstream(line) >> skipped >> skipped >> skipped >> skipped >> creator;
      for (const auto& [rank, id] : ranks) count += static_cast<int>(id == creator);
    }
    return count;
  };
  for (const int signal : {SIGKILL, SIGSTOP}) {
    Process job(Words{"braidrun", "--nproc-per-node=3", Process::program("braid")} + train(std::to_string(signal)) +
                Words{"train.steps=1000000", "train.global_batch=6", "parallel.timeout_s=3"});
    ASSERT_TRUE(eventually([&] { return contains(job.output(), {"loss"}); })) << job.errors();
    if (!contains(job.output(), {"sysv"})) GTEST_SKIP() << "the job uses no System V memory here";
    std::map<int, pid_t> ranks;
    find_ranks(job.id(), ranks);
    ASSERT_GT(segments_of(ranks), 0);
    kill(ranks.at(1), signal);
    EXPECT_EQ(job.wait(), 1);
    EXPECT_TRUE(eventually([&] { return segments_of(ranks) == 0; }));
  }
}

}  // namespace
}  // namespace braid::test
