#include "engine/telemetry/run_lock.h"

#include <csignal>
#include <thread>

#include "tests/engine/faulty_disk.h"
#include "tests/engine/runs.h"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

class WithoutLocks : public Runs {
 protected:
  WithoutLocks() {
    before_file_call = [](std::string_view call, const std::string&) { return call == "flock" ? ENOSYS : 0; };
  }
  ~WithoutLocks() override { before_file_call = {}; }

  RunLock lock(RunLock::Seconds term) const { return {folder_ / "run", "", 0s, term}; }
};

TEST_F(WithoutLocks, ASecondJobIsKeptOutUntilTheFirstIsGone) {
  {
    const RunLock first = lock(1s);
    EXPECT_TRUE(throws<ConfigError>([&] { Engine{config()}; }, {"in use", fmt::format("process {}", getpid())}));
  }
  EXPECT_NO_THROW(Engine{config()});
}

TEST_F(WithoutLocks, TheLeaseOfAKilledJobExpires) {
  run_local_ranks(1, [&](World&) {
    const RunLock held = lock(200ms);
    return raise(SIGKILL);
  });
  ASSERT_TRUE(is_present(folder_ / "run/.lease"));
  EXPECT_NO_THROW(lock(200ms).require_held());
  EXPECT_FALSE(is_present(folder_ / "run/.lease"));
}

TEST_F(WithoutLocks, AJobThatWasTakenOverWritesNoMore) {
  const RunLock first = lock(100ms);
  std::filesystem::remove(folder_ / "run/.lease");  // as a successor does, once it has expired
  const RunLock second = lock(100ms);
  std::this_thread::sleep_for(20ms);
  EXPECT_TRUE(throws<Error>([&] { first.require_held(); }, {"taken over"}));
  EXPECT_NO_THROW(second.require_held());
}

using Locks = Runs;

TEST_F(Locks, NoLockedFileIsOpenedASecondTime) {
  std::map<std::string, int> opened;
  std::mutex mutex;
  before_file_call = [&](std::string_view call, const std::string& path) {
    const std::lock_guard guard(mutex);
    if (call == "open" && path.ends_with(".lock")) ++opened[path];
    return 0;
  };
  Engine(config("data.train=" + folder_.write("a.jsonl", R"({"text": "abcdefghijklmnopq"})").string())).train();
  before_file_call = {};
  EXPECT_GE(opened.size(), 2);
  for (const auto& [path, times] : opened) EXPECT_EQ(times, 1) << path;
}

}  // namespace
}  // namespace braid::test
