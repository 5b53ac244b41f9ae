#include <braid/data/write_megatron.h>
#include "core/checksum.h"
#include "tests/data/fixture.h"

namespace braid::test {
namespace {

class DataSets : public DataTest {
 protected:
  void write_record(const std::string& name, const std::string& text) {
    folder_.write(name, fmt::format(R"({{"text": "{}"}})", text));
  }
};

TEST_F(DataSets, AFolderOrAGlobLeavesOutWhatValidationNames) {
  folder_.write("d/a.txt", "abc");
  folder_.write("d/b.txt", "xyz");
  std::filesystem::create_symlink(folder_ / "d/b.txt", folder_ / "link.txt");
  config_.data.validation = {folder_ / "link.txt"};
  EXPECT_EQ(text_of({"d"}), "abc");
  EXPECT_EQ(text_of({"d/*.txt"}), "abc");
  EXPECT_TRUE(contains(open({"d"}, 1).notes.at(0), {"data.train: ", "leaves out b.txt (in data.validation)"}));
  EXPECT_EQ(text_of({"d/b.txt"}), "xyz");
  config_.data.validation = {folder_ / "d"};
  EXPECT_TRUE(refused("d", {"no data but that of data.validation"}));
}

TEST_F(DataSets, SplitsDescriptionsAndMetadataBesideRecordsAreLeftOutAndNamed) {
  write_record("test/data/latest.jsonl", "ab");
  write_record("test/data/train-00000-of-00001.jsonl", "cd");
  write_record("test/data/Validation_0.jsonl", "vw");
  write_record("test/dev/0.jsonl", "xy");
  folder_.write("test/notes.txt", "ef");
  for (const char* name : {"README.md", "LICENSE", "dataset_info.json", "test.py"}) {
    folder_.write(std::string("test/") + name, "{\n}");
  }
  EXPECT_EQ(text_of({"test"}), "abcdef");
  EXPECT_TRUE(contains(open({"test"}, 1).notes.at(0), {"data/Validation_0.jsonl, dev/0.jsonl (a held-out split)",
                                                       "LICENSE, README.md, dataset_info.json, test.py (description"}));
  EXPECT_EQ(text_of({"test/**/*.jsonl"}), "abcd");
  EXPECT_EQ(text_of({"test/dev", "test/data/Val*", "test/README.md"}), "xyvw{\n}");

  config_.data.train = {folder_ / "test"};
  const TokenCount written = write_megatron(config_, folder_ / "tokens");
  EXPECT_EQ(written.documents, 3);
  EXPECT_TRUE(contains(written.notes.at(0), {"README.md"}));
}

TEST_F(DataSets, OneFolderMayServeBothKeys) {
  write_record("d/train.jsonl", "abc");
  write_record("d/test.jsonl", "xyz");
  folder_.write("d/README.md", "About");
  config_.data.validation = {folder_ / "d"};
  EXPECT_EQ(text_of({"d"}), "abc");
  EXPECT_EQ(read(*open({"d"}, 2).validation, 0).targets, ids_of("yz"));
}

TEST_F(DataSets, AFolderThatIsTheTrainingSplitKeepsAllItsFiles) {
  for (const char* file : {"set/train/part.jsonl", "set/train/web-dev.jsonl"})
    folder_.write(file, R"({"text": "abcd"})");
  for (const char* source : {"set", "set/train", "set/train/*.jsonl"})
    EXPECT_EQ(open({source}, 3).train_files.size(), 2) << source;
  fs::rename(folder_ / "set/train/part.jsonl", folder_ / "set/train/train.jsonl");
  EXPECT_EQ(open({"set/train"}, 3).train_files.size(), 1);
}

TEST_F(DataSets, ASnapshotOfTheHubIsReadThroughItsLinks) {
  for (const auto& [name, content] : {std::pair{"data/train-00000-of-00002.csv", "text\nab"},
                                      {"data/train-00001-of-00002.csv", "text\ncd"},
                                      {"data/test-00000-of-00001.csv", "text\nxy"},
                                      {"README.md", "About"},
                                      {"logo.png", "\x89PNG"},
                                      {".gitattributes", "*.csv filter=lfs"}}) {
    const std::filesystem::path link = folder_ / "snapshots/0123" / name;
    std::filesystem::create_directories(link.parent_path());
    std::filesystem::create_symlink(folder_.write("blobs/" + checksum_of(content), content), link);
  }
  EXPECT_EQ(text_of({"snapshots/0123"}), "abcd");
}

TEST_F(DataSets, AFolderOfPlainTextKeepsAllItsFiles) {
  folder_.write("d/README.md", "ab");
  folder_.write("d/test.txt", "cd");
  folder_.write("d/z.txt", "ef");
  EXPECT_EQ(text_of({"d"}), "abcdef");
}

}  // namespace
}  // namespace braid::test
