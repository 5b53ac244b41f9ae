#include <braid/comm/launch.h>

#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "tests/comm/processes.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using Lines = std::vector<std::string>;

class Launch : public testing::Test {
 protected:
  Log log() {
    return [this](std::string_view line) { lines_.emplace_back(line); };
  }

  // The script runs in the test's folder.
  int launch_script(int ranks, const std::string& script) {
    return launch({ranks, {"sh", "-c", "cd \"$0\" && " + script, folder_.path()}, log()});
  }

  // Each rank starts a grandchild in a session of its own, notes both ids, and waits until all ranks have.
  static std::string family(const std::string& then) {
    return "{ setsid sleep 60 & } ; echo $$ $! > ids.$RANK; mv ids.$RANK ready.$RANK; "
           "until [ -e ready.0 -a -e ready.1 ]; do sleep 0.01; done; " +
           then;
  }

  bool family_started() const { return fs::exists(folder_ / "ready.0") && fs::exists(folder_ / "ready.1"); }

  int survivors() const {
    int count = 0;
    for (const char* name : {"ready.0", "ready.1"}) {
      std::istringstream ids(read_file(folder_ / name));
      for (std::string id; ids >> id;) count += fs::exists("/proc/" + id);
    }
    return count;
  }

  void expect_one_line(std::initializer_list<std::string_view> parts) const {
    ASSERT_EQ(lines_.size(), 1);
    EXPECT_TRUE(contains(lines_[0], parts));
  }

  TemporaryFolder folder_;
  Lines lines_;
};

TEST_F(Launch, SetsTorchrunsVariablesAndKeepsTheUsersThreadCount) {
  const std::string script =
      "echo $RANK $LOCAL_RANK $ROLE_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $ROLE_WORLD_SIZE $GROUP_RANK $GROUP_WORLD_SIZE "
      "$ROLE_NAME $MASTER_ADDR $TORCHELASTIC_RESTART_COUNT $OMP_NUM_THREADS > seen.$RANK";
  unsetenv("OMP_NUM_THREADS");
  EXPECT_EQ(launch_script(3, script), 0);
  EXPECT_EQ(read_file(folder_ / "seen.2"), "2 2 2 3 3 3 0 1 default 127.0.0.1 0 1\n");
  setenv("OMP_NUM_THREADS", "5", 1);
  EXPECT_EQ(launch_script(2, script), 0);
  unsetenv("OMP_NUM_THREADS");
  EXPECT_EQ(read_file(folder_ / "seen.1"), "1 1 1 2 2 2 0 1 default 127.0.0.1 0 5\n");
  EXPECT_EQ(lines_, Lines{});
}

TEST_F(Launch, TwoJobsRunAtOnceAndEachCanBindItsMasterPort) {
  const auto job = [&](std::string name, std::string other) {
    return run_local_ranks(2, [&](World&) {
      const World world = World::from_environment().value();
      const Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0), "open a socket");
      const auto port = static_cast<uint16_t>(std::atoi(std::getenv("MASTER_PORT")));
      const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
      if (world.rank() == 0) {
        check_system(bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
        folder_.write(name, "");
      }
      const bool overlapped = eventually([&] { return fs::exists(folder_ / other); });
      return overlapped && world.all_gather(name) == Lines{name, name} ? 0 : 1;
    });
  };
  Child first([&] { return job("first", "second"); });
  Child second([&] { return job("second", "first"); });
  EXPECT_EQ(first.wait(), 0);
  EXPECT_EQ(second.wait(), 0);
}

TEST_F(Launch, ARankThatFailsGivesItsStatusAndLeavesNothing) {
  EXPECT_EQ(launch_script(2, family("[ $RANK = 1 ] && exit 7; wait")), 7);
  expect_one_line({"rank 1 exited with status 7"});
  EXPECT_EQ(survivors(), 0);
}

TEST_F(Launch, ARankThatIsKilledIsNamedAndLeavesNothing) {
  EXPECT_EQ(launch_script(2, family("[ $RANK = 1 ] && kill -KILL $$; wait")), 1);
  expect_one_line({"rank 1 was killed by SIGKILL"});
  EXPECT_EQ(survivors(), 0);
}

TEST_F(Launch, ASignalToTheLauncherLeavesNothing) {
  for (const int signal : {SIGKILL, SIGINT, SIGTERM, SIGHUP}) {
    Child launcher([&] {
      for (const int inherited : {SIGINT, SIGHUP}) std::signal(inherited, SIG_DFL);
      return launch_script(2, family("wait"));
    });
    ASSERT_TRUE(eventually([&] { return family_started(); }));
    ASSERT_EQ(survivors(), 4);
    launcher.signal(signal);
    EXPECT_EQ(launcher.wait(), signal == SIGKILL ? -SIGKILL : 128 + signal);
    EXPECT_TRUE(eventually([&] { return survivors() == 0; })) << "after signal " << signal;
    for (const char* name : {"ready.0", "ready.1"}) fs::remove(folder_ / name);
  }
}

TEST_F(Launch, RanksHearOfASignalBeforeTheyAreKilled) {
  Child launcher([&] { return launch_script(2, "trap 'touch heard.$RANK; exit 143' TERM; " + family("wait")); });
  ASSERT_TRUE(eventually([&] { return family_started(); }));
  launcher.signal(SIGTERM);
  EXPECT_EQ(launcher.wait(), 128 + SIGTERM);
  EXPECT_TRUE(fs::exists(folder_ / "heard.0") && fs::exists(folder_ / "heard.1"));
}

TEST_F(Launch, RanksThatAreAskedToStopCanStillTalkAndGiveTheirStatus) {
  static volatile std::sig_atomic_t asked = 0;
  for (const int signal : {SIGTERM, SIGUSR1, SIGINT, SIGHUP}) {
    const auto body = [&](World& world) {
      std::signal(signal, [](int) { asked = 1; });
      folder_.write(fmt::format("ready.{}", world.rank()), "");
      if (!eventually([] { return asked != 0; })) return 1;
      world.barrier();
      if (world.rank() == 0) return stopped_status;
      std::this_thread::sleep_for(Seconds(0.2));  // rank 0 exits meanwhile
      folder_.write("saved", "");
      return stopped_status;
    };
    Child launcher([&] {
      std::signal(SIGHUP, SIG_DFL);
      const int status = run_local_ranks(2, body, log());
      return lines_.empty() ? status : 1;
    });
    ASSERT_TRUE(eventually([&] { return family_started(); }));
    launcher.signal(signal);
    EXPECT_EQ(launcher.wait(), stopped_status);
    for (const char* name : {"ready.0", "ready.1", "saved"}) EXPECT_TRUE(fs::remove(folder_ / name));
  }
}

TEST_F(Launch, AFailureOutweighsAStop) {
  EXPECT_EQ(launch_script(2, "[ $RANK = 0 ] && exit 75; sleep 0.1; exit 3"), 3);
  expect_one_line({"rank 1 exited with status 3"});
}

TEST_F(Launch, RanksThatIgnoreASignalAreKilledAtTheShutdownTimeout) {
  const std::string script = "cd \"$0\"; trap '' TERM; " + family("wait");
  Child launcher([&] {
    const int status = launch(
        {.ranks = 2, .command = {"sh", "-c", script, folder_.path()}, .log = log(), .shutdown_timeout = Seconds(0.2)});
    return contains(lines_.at(0), {"SIGTERM", "rank 0", "0.2 s"}) ? status : 1;
  });
  ASSERT_TRUE(eventually([&] { return family_started(); }));
  launcher.signal(SIGTERM);
  EXPECT_EQ(launcher.wait(), 128 + SIGTERM);
  EXPECT_EQ(survivors(), 0);
}

TEST_F(Launch, ASecondCtrlCEndsTheJobAtOnce) {
  Child launcher([&] {
    std::signal(SIGINT, SIG_DFL);
    return launch_script(2, "trap 'touch heard' INT; " + family("wait; wait"));
  });
  ASSERT_TRUE(eventually([&] { return family_started(); }));
  launcher.signal(SIGINT);
  ASSERT_TRUE(eventually([&] { return fs::exists(folder_ / "heard"); }));
  EXPECT_EQ(survivors(), 4);
  launcher.signal(SIGINT);
  EXPECT_EQ(launcher.wait(), 128 + SIGINT);  // which gives up before the shutdown timeout
  EXPECT_EQ(survivors(), 0);
}

// A program may take a second SIGINT for impatience. Rank 1 leaves the group that the terminal signals.
TEST_F(Launch, CtrlCAtATerminalReachesEachRankOnce) {
  const Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY), "open a terminal");
  ASSERT_EQ(unlockpt(terminal.get()), 0);
  static std::atomic<int> sender = 0;  // the last one's kind
  const auto body = [&](World& world) {
    if (world.rank() == 1) setpgid(0, 0);
    struct sigaction action{};
    action.sa_sigaction = [](int, siginfo_t* signal, void*) { sender = signal->si_code == SI_KERNEL ? 1 : 2; };
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGINT, &action, nullptr);
    folder_.write(fmt::format("ready.{}", world.rank()), "");
    eventually([] { return sender != 0; });
    world.barrier();  // the launcher has now passed it on
    return sender == world.rank() + 1 ? stopped_status : 1;
  };
  Child launcher([&] {
    setsid();
    const Descriptor controlling(open(ptsname(terminal.get()), O_RDWR), "take the terminal");
    return run_local_ranks(2, body);
  });
  ASSERT_TRUE(eventually([&] { return family_started(); }));
  ASSERT_EQ(write(terminal.get(), "\3", 1), 1);
  EXPECT_EQ(launcher.wait(), stopped_status);
}

// As in a batch job, no shell is above the launcher.
TEST_F(Launch, AJobsEndLeavesTheOtherProcessesOfItsGroupAlone) {
  Child script([] {
    setsid();
    Child bystander([] { return raise(SIGSTOP); });
    siginfo_t change{};
    waitid(P_ALL, 0, &change, WSTOPPED);
    const auto outlast_the_start = [](World&) { return usleep(100'000); };
    EXPECT_EQ(run_local_ranks(2, outlast_the_start), 0);
    change = {};
    waitid(P_ALL, 0, &change, WCONTINUED | WEXITED | WNOHANG | WNOWAIT);
    return change.si_pid == 0 ? 0 : 1;
  });
  EXPECT_EQ(script.wait(), 0);
}

TEST_F(Launch, AHangUpEndsARankAlthoughUcxIsLoaded) {
  Child inherited([] { return std::signal(SIGHUP, SIG_DFL) == SIG_IGN ? 1 : 0; });
  if (inherited.wait() == 1) GTEST_SKIP() << "the tests run under nohup";
  EXPECT_EQ(run_local_ranks(1, [](World&) { return raise(SIGHUP); }, log()), 1);
  expect_one_line({"rank 0 was killed by SIGHUP"});
}

TEST_F(Launch, AProgramThatCannotStartGivesOneMessage) {
  const std::string missing = folder_ / "missing";
  EXPECT_EQ(launch({4, {missing}, log()}), 2);
  expect_one_line({"cannot start", missing, "No such file"});
  EXPECT_THROW(launch({0, {"true"}}), ConfigError);
  EXPECT_THROW(launch({1, {}}), ConfigError);
}

TEST_F(Launch, AnExceptionOnAllRanksIsLoggedOnce) {
  EXPECT_EQ(run_local_ranks(4, [](World&) -> int { throw ConfigError("no such key"); }, log()), 2);
  EXPECT_EQ(lines_, Lines{"no such key"});
}

TEST_F(Launch, TheRankThatReportsFirstHasTimeToPrint) {
  const auto body = [&](World& world) {
    if (!world.report_failure(DataError("cut short"))) return 1;
    std::this_thread::sleep_for(Seconds(0.3));  // the others exit meanwhile
    folder_.write(fmt::format("printed.{}", world.rank()), "");
    return 2;
  };
  EXPECT_EQ(run_local_ranks(4, body, log()), 2);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 1);
  EXPECT_EQ(lines_, Lines{});
}

TEST_F(Launch, ARankThatExitsWellButEarlyHangsNobody) {
  const auto body = [](World& world) {
    if (world.rank() != 1) world.barrier();
    return 0;
  };
  EXPECT_EQ(run_local_ranks(3, body, log()), 1);
  expect_one_line({"rank 1 has ended", "World::barrier"});
}

TEST_F(Launch, AFrozenRankEndsTheJobEvenIfNobodyWaitsForIt) {
  const auto body = [](World& world) {
    world.set_timeout(Seconds(0.5));
    if (world.rank() == 0) return 0;
    std::this_thread::sleep_for(3 * heartbeat_period);  // a heartbeat carries the timeout
    return raise(SIGSTOP);
  };
  EXPECT_EQ(run_local_ranks(2, body, log()), 1);
  expect_one_line({"rank 1 is frozen"});
}

}  // namespace
}  // namespace braid::test
