#include "data/cache.h"

#include <csignal>
#include <future>
#include <thread>

#include <sys/wait.h>
#include <unistd.h>

#include "io/folders.h"
#include "tests/data/fixture.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

class Caching : public DataTest {
 protected:
  Caching() {
    config_.data.cache_dir = cache_;
    options_.progress = [this](const DataProgress&) { worked_ = true; };
  }

  bool tokenizes(const std::string& source) {
    worked_ = false;
    open({source}, 1);
    return worked_;
  }

  fs::path cache_ = folder_ / "d/cache";
  bool worked_ = false;
};

TEST_F(Caching, TextIsTokenizedAgainOnlyAfterAChange) {
  use_letters();
  const fs::path file = folder_.write("d/a.txt", std::string(20'000, 'x') + "old");
  EXPECT_TRUE(tokenizes("d"));
  config_.train.seed = 1;
  EXPECT_FALSE(tokenizes("d"));  // although the cache now lies within the data

  const fs::file_time_type written = fs::last_write_time(file);
  std::this_thread::sleep_for(20ms);  // a tick of the file system's clock
  fs::last_write_time(folder_.write("d/a.txt", std::string(20'000, 'x') + "new"), written);
  EXPECT_EQ(stream_of({"d"}).at(20'001), 'n');
  folder_.write("d/b.txt", "more");
  EXPECT_TRUE(tokenizes("d"));
  config_.data.eos_token = "0";
  EXPECT_TRUE(tokenizes("d"));
  write_letter_tokenizer(folder_, "letters", R"(, "ü": 200)");
  EXPECT_TRUE(tokenizes("d"));
  config_.data.tokenizer = write_letter_tokenizer(folder_, "moved", R"(, "ü": 200)");
  EXPECT_FALSE(tokenizes("d"));
}

TEST_F(Caching, BytesAreReadInPlaceAndAFailureLeavesOnlyALock) {
  folder_.write("a.txt", "abc");
  EXPECT_FALSE(tokenizes("a.txt") || fs::exists(cache_));
  folder_.write("a.jsonl", "{\"text\": \"abc\"}\n{");
  EXPECT_TRUE(refused("a.jsonl", {"a.jsonl:2"}));
  ASSERT_EQ(list_folder(cache_).size(), 1);
  EXPECT_TRUE(list_folder(cache_).front().ends_with(".lock"));
}

TEST_F(Caching, ChangesDuringTheWorkAndDamageAfterItAreRefused) {
  folder_.write("a.jsonl", R"({"text": "abc"})");
  open({"a.jsonl"}, 2);
  fs::resize_file(cache_ / list_folder(cache_).front() / "ids", 2);
  EXPECT_TRUE(refused("a.jsonl", {"cache is damaged", "remove it"}));
  folder_.write("b.jsonl", R"({"text": "abc"})");
  options_.progress = [&](const DataProgress&) { folder_.write("b.jsonl", R"({"text": "abcd"})"); };
  EXPECT_TRUE(refused("b.jsonl", {"b.jsonl changed while it was read"}));
}

TEST_F(Caching, WithoutAFolderNothingStays) {
  fs::path entry = Cache({}, 1s, {}).obtain("work", "key", [](const fs::path& draft, const OnDataProgress&) {
    write_new_file(draft / "file", "content");
  });
  EXPECT_FALSE(fs::exists(entry.parent_path()));
}

TEST_F(Caching, OthersWaitForAsLongAsThereIsProgress) {
  for (const bool progresses : {true, false}) {
    const std::string key = progresses ? "slow" : "stuck";
    std::promise<void> started;
    std::atomic<bool> released = false;
    std::jthread builder([&] {
      Cache(cache_, 1s, {}).obtain("work", key, [&](const fs::path&, const OnDataProgress& progress) {
        started.set_value();
        for (int64_t done = 1; !released; std::this_thread::sleep_for(5ms))
          progress({"work", progresses ? ++done : 1, 1 << 30});
      });
    });
    started.get_future().wait();
    const auto start = std::chrono::steady_clock::now();
    int64_t seen = 0;
    Cache waiting(cache_, progresses ? 1s : 200ms, [&](const DataProgress& progress) {
      seen = progress.done;
      if (std::chrono::steady_clock::now() - start > 1500ms) released = true;
    });
    const auto obtain = [&] { waiting.obtain("work", key, [](const auto&, const auto&) { FAIL() << "built twice"; }); };
    if (progresses) {
      EXPECT_NO_THROW(obtain());
      EXPECT_GT(seen, 1);
    } else {
      EXPECT_TRUE(throws<Error>(obtain, {"process " + std::to_string(getpid()), "no progress"}));
    }
    released = true;
  }
}

TEST_F(Caching, AKilledBuildIsTakenOverAndClearedAway) {
  const pid_t child = fork();
  if (child == 0) {
    Cache(cache_, 1s, {}).obtain("work", "key", [](const fs::path& draft, const OnDataProgress&) {
      write_new_file(draft / "half", "");
      raise(SIGKILL);
    });
    _exit(1);
  }
  waitpid(child, nullptr, 0);
  EXPECT_EQ(list_folder(cache_).size(), 2);  // the lock and the draft
  const fs::path entry = Cache(cache_, 1s, {}).obtain("work", "key", [](const fs::path& draft, const OnDataProgress&) {
    write_new_file(draft / "whole", "");
  });
  EXPECT_EQ(list_folder(entry), (std::vector<std::string>{"seal", "whole"}));
  EXPECT_EQ(list_folder(cache_).size(), 2);
}

}  // namespace
}  // namespace braid::test
