#include <cmath>
#include <thread>

#include "engine/checkpoint/stored_model.h"
#include "tests/engine/runs.h"
#include "tests/support/letter_tokenizer.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

class TextRuns : public Runs {
 protected:
  static std::string record(const std::string& prompt, const std::string& completion) {
    return fmt::format("{{\"prompt\": \"{}\", \"completion\": \"{}\"}}\n", prompt, completion);
  }

  /// Prompts of all lengths, so that the samples differ in their targets.
  std::string records(int count = 24) const {
    std::string lines;
    for (int i = 0; i < count; ++i) lines += record(text(i).substr(0, 1 + i % 7), text(i).substr(9, i % 5));
    return fmt::format("model.vocab=null data.tokenizer={} data.train={} data.seq_len=16 ", tokenizer_.string(),
                       folder_.write("records.jsonl", lines).string());
  }

  fs::path tokenizer_ = write_letter_tokenizer(folder_);
};

TEST_F(TextRuns, APackedDocumentHasTheLossThatItHasAlone) {
  const std::vector<std::string> documents{record("why", "since"), record("x", "yz"), record("who is", "nobody")};
  const std::array targets{5, 2, 6};
  for (const std::string model : {"", "model.arch=gpt2 model.kv_heads=4"}) {
    const auto loss = [&](const std::string& lines, const std::string& settings) {
      return run(tiny(fmt::format(
                     "{} model.vocab=256 data.seq_len=24 train.steps=1 train.global_batch=1 data.train={} {}", model,
                     folder_.write("a.jsonl", lines).string(), settings)))
          .steps.at(0)
          .loss;
    };
    double alone = 0;
    for (size_t i = 0; i < documents.size(); ++i) alone += loss(documents[i], "") * targets.at(i) / 13;
    const std::string all = documents[0] + documents[1] + documents[2];
    EXPECT_NEAR(loss(all, ""), alone, 1e-6 * alone);
    EXPECT_NEAR(loss(all, "parallel.tensor=2 parallel.sequence=true parallel.pipeline=2"), alone, 1e-5 * alone);
  }
}

TEST_F(TextRuns, MasksAndMixturesTrainAlikeInAnyLayout) {
  for (const char* packing : {"documents", "stream"}) {
    Config config = tiny(records() + "data.validation=0.2 train.global_batch=5 data.packing=" + packing);
    config.data.train.push_back(config.data.train.front());
    config.data.train_weights = {2, 1};
    const Outcome expected = run(config);
    config.train.micro_batch = 2;
    config.parallel = {.data = 2, .pipeline = 2, .zero = 3};
    EXPECT_TRUE(matches(run(config), expected)) << packing;
  }
}

TEST_F(TextRuns, MoreEpochsExtendARun) {
  const std::string length = "optimizer.schedule=constant train.epochs=";
  EXPECT_EQ(train(config(length + "1.1")).steps.size(), 5);
  EXPECT_EQ(to_yaml(load_config(folder_ / "run/config.yaml")), read_file(folder_ / "run/config.yaml"));
  EXPECT_TRUE(throws<ConfigError>([&] { Engine::check(config(length + "1")); }, {"train.epochs was 1.1"}));
  EXPECT_EQ(train(config(length + "2")).steps.size(), 3);
  train(config("optimizer.schedule=constant", "straight"));
  EXPECT_EQ(history(), history("straight"));

  Config both = config(length + "2", "other");
  both.train.steps = 3;
  EXPECT_TRUE(throws<ConfigError>([&] { Engine::check(both); }, {"both set"}));
  EXPECT_TRUE(throws<ConfigError>([&] { Engine::check(tiny("train.epochs=1")); }, {"train.epochs", "synthetic"}));
}

TEST_F(TextRuns, ResumingComparesSamplesAndNotPaths) {
  const std::string settings = records() + "train.reproducible=true ";
  train(config(settings, "straight"));
  Engine::check(config(settings));
  EXPECT_EQ(list_folder(folder_ / "run"), Names{"cache"});
  train(config(settings), 3);
  EXPECT_EQ(to_yaml(load_config(folder_ / "run/config.yaml")), read_file(folder_ / "run/config.yaml"));
  train(config(fmt::format("{} parallel.data=3 data.tokenizer={} data.cache_dir={}", settings,
                           write_letter_tokenizer(folder_, "moved").parent_path().string(),
                           (folder_ / "shared").string())));
  EXPECT_EQ(history(), history("straight"));

  EXPECT_TRUE(
      throws<ConfigError>([&] { Engine::check(config(settings + "data.packing=stream")); }, {"data.packing was"}));
  records(25);
  EXPECT_TRUE(throws<ConfigError>([&] { Engine{config(settings)}; }, {"data has changed"}));
}

TEST_F(TextRuns, TheTokenizerSetsTheVocabularyAndIsHandedOn) {
  train(config(records()));
  export_model(folder_ / "run", folder_ / "export", DType::f32);
  const auto exported = StoredModel::open(folder_ / "export");
  EXPECT_EQ(exported->shape().vocab, letters::vocab);
  const TokenizerInfo info = exported->read_tokenizer();
  EXPECT_EQ(info.files.at("tokenizer.json"), read_file(tokenizer_));
  EXPECT_EQ(info.special_ids.at("eos_token_id"), std::vector<int64_t>{letters::eos});
  for (const char* model : {"run", "export"}) {
    const Config next = config(records() + "data.tokenizer=null model.from=" + (folder_ / model).string(), "next");
    EXPECT_EQ(preview_data(next, 1, false).samples.at(0).input_text.at(0), "<s>");
  }
}

TEST_F(TextRuns, ABranchKeepsItsTokenizerAndCountsNoEpochsOfOtherData) {
  train(config(records(), "trunk"));
  const std::string from = fmt::format("checkpoint.from={} train.steps=9 ", (folder_ / "trunk").string());
  EXPECT_TRUE(throws<ConfigError>([&] { Engine{config(from + records(30) + "train.epochs=9")}; },
                                  {"train.epochs", "other data", "set train.steps to"}));
  EXPECT_TRUE(throws<ConfigError>([&] { Engine{config(from + records() + "data.tokenizer=bytes")}; }, {"bytes"}));
  train(config(from + records() + "data.tokenizer=null"));
  EXPECT_EQ(read_file(folder_ / "run/checkpoints/step-9/tokenizer.json"), read_file(tokenizer_));
}

TEST_F(TextRuns, ALargerVocabularyReadsBytesOnlyIfThoseAreAskedFor) {
  EXPECT_TRUE(throws<ConfigError>([&] { Engine::check(config("model.vocab=300")); },
                                  {"model.vocab is 300", "data.tokenizer=bytes"}));
  train(config("model.vocab=300 data.tokenizer=bytes"), 1);
  EXPECT_EQ(Engine(config("model.vocab=300")).steps_done(), 1);
}

TEST_F(TextRuns, DataThatWouldQuietlyCountForNothingIsRefused) {
  EXPECT_TRUE(throws<DataError>([&] { Engine::check(tiny(records() + "data.seq_len=8")); }, {"data.overlong"}));

  const std::string bytes = "model.vocab=256 data.packing=stream data.train=";
  const auto check = [&](const std::string& line) {
    return [=, this] { Engine::check(tiny(bytes + folder_.write("bad.jsonl", line).string())); };
  };
  EXPECT_TRUE(throws<DataError>(check(record(text(), "")), {"bad.jsonl has no target"}));
  EXPECT_TRUE(throws<DataError>(check("{\"text\": " + std::string(100, '[')), {"bad.jsonl:1", "64 deep"}));
}

TEST_F(TextRuns, ScoringOtherDataDoesNotInheritARunsPacking) {
  train(config(records()));
  std::string log;
  const Config scoring = load_inference_config(
      folder_ / "run", {}, {"train.device=cpu", "train.threads=1", "data.validation=" + data_.string()});
  EXPECT_GT(evaluate_model(scoring, {}, {.log = [&](std::string_view line) { log += line; }}).tokens, 100);
  EXPECT_TRUE(contains(log, {"text.txt gives"}));
}

// Whichever rank tokenizes takes longer than the timeout. Without an output, each does so for itself.
TEST_F(TextRuns, RanksOutwaitTheTimeoutWhileOneMakesProgress) {
  for (int i = 0; i < 30; ++i) folder_.write(fmt::format("many/{}.txt", i), text(i));
  for (const bool shared : {true, false}) {
    Config slow = config(
        fmt::format("{} data.train={} parallel.data=2 parallel.timeout_s=2", records(), (folder_ / "many").string()));
    if (!shared) slow.output.clear();
    on_ranks(2, [&](World& world) {
      const auto dawdle = [&](const DataProgress&) {
        if (shared || world.rank() == 1) std::this_thread::sleep_for(90ms);
      };
      EXPECT_TRUE(std::isfinite(Engine(slow, world, {.on_data_progress = dawdle}).step().loss));
    });
  }
}

}  // namespace
}  // namespace braid::test
