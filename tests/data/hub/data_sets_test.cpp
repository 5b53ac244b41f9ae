// Which files of a data set an address stands for.

#include <braid/data/write_megatron.h>
#include "data/hub_source.h"
#include "io/folders.h"
#include "tests/data/hub/mock_hub.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

class HubDataSets : public HubTest {
 protected:
  void publish(const Names& names) {
    Files files;
    for (const std::string& name : names) files[name] = R"({"text": ")" + name + "\"}\n";
    commit_ = hub_.publish("datasets/o/d", files);
  }

  std::filesystem::path snapshot() const { return cache() / "datasets--o--d/snapshots" / commit_; }

  Names taken(const std::string& path = "", const SourceOptions& options = {}) const {
    Names names;
    for (const InputFile& file : fetch_source("hf://datasets/o/d" + path, options, {}).files)
      names.push_back(file.path.lexically_relative(snapshot()));
    return names;
  }

  std::string commit_;
};

TEST_F(HubDataSets, AWholeOneGivesOnlyTheWantedSplit) {
  const Names train{"data/train-00000-of-00002.jsonl", "data/train-00001-of-00002.jsonl"};
  publish({".gitattributes", "README.md", "banner.png", "d.py", "dataset_infos.json", "requirements.txt", train[0],
           train[1], "data/test-00000-of-00001.jsonl", "data/unsupervised-00000-of-00001.jsonl",
           "data/validation-00000-of-00001.jsonl"});
  EXPECT_EQ(taken(), train);
  EXPECT_EQ(hub_.take_downloads(), train);
  EXPECT_EQ(taken("/data"), train);
  EXPECT_EQ(taken("", {.trains = false}), Names{"data/validation-00000-of-00001.jsonl"});
  EXPECT_EQ(taken("/data/test-*"), Names{"data/test-00000-of-00001.jsonl"});
  EXPECT_TRUE(contains(fetch_source("hf://datasets/o/d", {}, {}).left_out,
                       {"README.md", "banner.png", "data/unsupervised-00000-of-00001.jsonl", "other splits"}));

  publish({"train/a.jsonl", "train/part/unit_test.jsonl", "train/cache-1f.arrow", "train/state.json", "test/b.jsonl"});
  EXPECT_EQ(taken(), (Names{"train/a.jsonl", "train/part/unit_test.jsonl"}));
  EXPECT_EQ(taken("/train"), taken());
  EXPECT_EQ(taken("", {.trains = false}), Names{"test/b.jsonl"});
}

TEST_F(HubDataSets, TrainingLeavesOutWhatValidationNames) {
  publish({"a.jsonl", "b.jsonl"});
  taken("/b.jsonl");
  const std::set validation{std::filesystem::canonical(snapshot() / "b.jsonl")};
  EXPECT_EQ(taken("", {.validation = &validation}), Names{"a.jsonl"});
  EXPECT_TRUE(throws<DataError>([&] { taken("/b*", {.validation = &validation}); }, {"but that of data.validation"}));
}

TEST_F(HubDataSets, SeveralSubsetsOrFormatsAreRefusedWithTheChoices) {
  publish({"main/test.jsonl", "main/train.jsonl", "socratic/test.jsonl", "socratic/train.jsonl", "tool.sh"});
  EXPECT_TRUE(throws<DataError>([&] { taken(); }, {"several subsets: main, socratic", commit_ + "/main,", "/**"}));
  EXPECT_EQ(hub_.take_downloads(), Names{});
  EXPECT_EQ(taken("/main"), Names{"main/train.jsonl"});
  EXPECT_EQ(taken("/**"), (Names{"main/train.jsonl", "socratic/train.jsonl"}));

  publish({"data/train_gen-00000-of-00001.jsonl", "data/train_sft-00000-of-00001.jsonl"});
  EXPECT_TRUE(throws<DataError>([&] { taken(); }, {"several subsets: data/train_gen-*, data/train_sft-*"}));

  publish({"chats.jsonl", "chats.parquet"});
  for (const char* path : {"", "/chats.*"})
    EXPECT_TRUE(throws<DataError>([&] { taken(path); }, {"several formats", "chats.parquet", "/**/*.jsonl"}));
  EXPECT_EQ(taken("/**/*.jsonl"), Names{"chats.jsonl"});

  publish({"README.md", "d.py", "images.zip"});
  EXPECT_TRUE(throws<DataError>([&] { taken(); }, {"no data in a format", "images.zip", "refs/convert/parquet"}));
  EXPECT_TRUE(throws<DataError>([&] { taken("/data/*.csv"); }, {"matches no file", "README.md, d.py, images.zip"}));
  EXPECT_TRUE(throws<DataError>([] { fetch_source("hf://o/d", {}, {}); }, {"hf://datasets/o/d"}));
}

TEST_F(HubDataSets, AGlobMatchesTheListingWhateverTheSnapshotHolds) {
  publish({"x/.hidden.jsonl", "x/a.jsonl", "x/b[1].jsonl", "x/deep/c.jsonl"});
  EXPECT_EQ(taken("/x/b[1].jsonl"), Names{"x/b[1].jsonl"});
  folder_.write(snapshot() / "x/stray.jsonl", R"({"text": "stray"})");

  set("HF_HUB_OFFLINE", "1");
  EXPECT_TRUE(throws<DataError>([&] { taken("/x/*.jsonl"); }, {"x/a.jsonl is not in the cache"}));
  set("HF_HUB_OFFLINE", std::nullopt);
  EXPECT_EQ(taken("/**/*.jsonl"), (Names{"x/a.jsonl", "x/b[1].jsonl", "x/deep/c.jsonl"}));
  set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(taken("/x/*.jsonl"), (Names{"x/a.jsonl", "x/b[1].jsonl"}));

  remove_tree(cache() / "datasets--o--d/trees");  // as after hf_hub_download()
  EXPECT_EQ(taken("/x/a.jsonl"), Names{"x/a.jsonl"});
  EXPECT_TRUE(throws<DataError>([&] { taken("/x/*.jsonl"); }, {"list of its files", "HF_HUB_OFFLINE"}));
}

TEST_F(HubDataSets, TextIsTokenizedAndATokenFileBringsItsIndex) {
  publish({"a.jsonl"});
  Config config;
  config.data.train = {"hf://datasets/o/d"};
  EXPECT_EQ(write_megatron(config, folder_ / "ids").tokens, std::ssize(std::string("a.jsonl")));

  commit_ = hub_.publish("datasets/o/d",
                         {{"ids.bin", read_file(folder_ / "ids.bin")}, {"ids.idx", read_file(folder_ / "ids.idx")}});
  hub_.take_requests();
  for (const char* path : {"/*.bin", "", "/ids", "/ids.idx"}) EXPECT_EQ(taken(path), Names{"ids.bin"}) << path;
  EXPECT_EQ(hub_.take_downloads(), (Names{"ids.bin", "ids.idx"}));
}

}  // namespace
}  // namespace braid::test
