#include <fstream>

#include "core/checksum.h"
#include "io/folders.h"
#include "tests/data/fixture.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

class Changes : public DataTest {
 protected:
  // The time is set, since the file system's clock may not have ticked since the last write.
  static void overwrite_first_byte(const fs::path& file) {
    const fs::file_time_type written = fs::last_write_time(file);
    std::fstream(file, std::ios::in | std::ios::out | std::ios::binary) << 'X';
    fs::last_write_time(file, written + std::chrono::seconds(1));
  }

  void expect_noticed(const Dataset& reader, std::string_view what) const {
    EXPECT_TRUE(throws<DataChanged>([&] { read(reader, 0); }, {what}));
  }
};

TEST_F(Changes, AFileThatIsReadInPlaceNeverGivesOtherContent) {
  const fs::path text = folder_.write("a.txt", "abcd");
  const fs::path scored = folder_.write("b.txt", "efgh");
  config_.data.validation = {scored};
  Datasets data = open({"a.txt"}, 3);
  overwrite_first_byte(text);
  expect_noticed(*data.train, "a.txt has changed");

  data = open({"a.txt"}, 3);
  fs::rename(folder_.write("new.txt", "wxyz"), text);
  expect_noticed(*data.train, "a.txt has been replaced");

  data = open({"a.txt"}, 3);
  fs::remove(scored);
  expect_noticed(*data.validation, "b.txt has vanished");
}

TEST_F(Changes, TheCacheIsWatchedInPlaceOfWhatWasTokenized) {
  config_.data.cache_dir = folder_ / "cache";
  const fs::path records = folder_.write("a.jsonl", R"({"text": "abcd"})");
  open({"a.jsonl"}, 3);
  const fs::path ids = config_.data.cache_dir / list_folder(config_.data.cache_dir).front() / "ids";
  fs::last_write_time(ids, fs::last_write_time(ids) - std::chrono::hours(1));  // as when it is copied
  const Datasets again = open({"a.jsonl"}, 3);
  EXPECT_EQ(read(*again.train, 0).inputs, ids_of("abc"));

  overwrite_first_byte(ids);
  fs::last_write_time(ids, fs::file_time_type::clock::now() + std::chrono::hours(1));
  expect_noticed(*again.train, "ids has changed");
  EXPECT_TRUE(refused("a.jsonl", {"cache is damaged"}));

  config_.data.cache_dir.clear();
  const Datasets temporary = open({"a.jsonl"}, 3);
  fs::remove(records);
  EXPECT_EQ(read(*temporary.train, 0).inputs, ids_of("abc"));
}

TEST_F(Changes, OnlyFilesWithAnotherSizeOrTimeAreHashedAgain) {
  const std::string large(3'000'000, 'a');
  const fs::path file = folder_.write("d/1.txt", large);
  folder_.write("d/2.jsonl", R"({"text": "abcd"})");
  int64_t hashed = 0;
  const auto identify = [&](std::span<const FileIdentity> earlier) {
    hashed = 0;
    return identify_files(open({"d"}, 3).train_files, earlier, [&](const DataProgress& now) { hashed = now.done; });
  };
  const std::vector<FileIdentity> first = identify({});
  ASSERT_EQ(first.size(), 2);
  EXPECT_EQ(first[0].checksum, checksum_of(large));
  EXPECT_EQ(hashed, first[0].size + first[1].size);
  EXPECT_EQ(identify(first), first);
  EXPECT_EQ(hashed, 0);

  overwrite_first_byte(file);
  const std::vector<FileIdentity> second = identify(first);
  EXPECT_EQ(hashed, std::ssize(large));
  EXPECT_EQ(second[0].checksum, checksum_of("X" + large.substr(1)));
  EXPECT_EQ(second[1], first[1]);
}

}  // namespace
}  // namespace braid::test
