// The two programs, as a user runs them.

#include <cmath>
#include <sstream>

#include <yaml-cpp/yaml.h>

#include <braid/braid.h>
#include "tests/tools/cli/programs.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

TEST_F(Cli, TheQuickstartLearnsAndLeavesAFullRunFolder) {
  config_ = source_path("configs/quickstart.yaml");
  Process process(braid() + Words{"train.steps=12", "optimizer.warmup_steps=2", "data.validation=0.002"});
  ASSERT_EQ(process.wait(), 0) << process.errors();
  EXPECT_TRUE(contains(process.output(), {"data 2 × tensor 2 × pipeline 2, ZeRO 3", "rank 7", "UCX", "step 12/12"}));
  EXPECT_EQ(process.errors(), "");

  std::vector<YAML::Node> steps;
  std::istringstream lines(read_file(folder_ / "run/metrics.jsonl"));
  for (std::string line; std::getline(lines, line);) steps.push_back(YAML::Load(line));
  ASSERT_EQ(steps.size(), 12);
  for (const char* key : {"step", "loss", "grad_norm", "lr", "step_s", "tokens_per_s", "val_loss"}) {
    EXPECT_GT(steps.back()[key].as<double>(), 0) << key;
  }
  EXPECT_LT(steps.back()["loss"].as<double>(), steps.front()["loss"].as<double>() - 1);

  const YAML::Node summary = YAML::LoadFile(folder_ / "run/summary.json");
  EXPECT_EQ(summary["status"].as<std::string>(), "done");
  ASSERT_EQ(summary["ranks"].size(), 8);
  for (const char* key : {"rank", "peak_bytes", "peak_rss_bytes", "bytes_sent"}) {
    EXPECT_GT(summary["ranks"][7][key].as<int64_t>(), 0) << key;
  }
  EXPECT_EQ(to_yaml(load_config(folder_ / "run/config.yaml")), read_file(folder_ / "run/config.yaml"));

  Process exporter({"braid", "export", folder_ / "run", folder_ / "model", "--dtype", "bf16"});
  EXPECT_EQ(exporter.wait(), 0) << exporter.errors();
  EXPECT_TRUE(contains(read_file(folder_ / "model/model.safetensors"), {"BF16"}));

  Process scorer({"braid", "eval", folder_ / "run", "train.device=cpu", "parallel.tensor=2"});
  ASSERT_EQ(scorer.wait(), 0) << scorer.errors();
  const YAML::Node score = YAML::Load(scorer.output());
  EXPECT_NEAR(score["loss"].as<double>(), steps.back()["val_loss"].as<double>(), 1e-5);
  EXPECT_DOUBLE_EQ(score["perplexity"].as<double>(), std::exp(score["loss"].as<double>()));
  EXPECT_GT(score["tokens"].as<int64_t>(), 0);

  Process sampler({"braid", "sample", folder_ / "model", "train.device=cpu", "--prompt", "int ", "--max-tokens", "5"});
  EXPECT_EQ(sampler.wait(), 0) << sampler.errors();
  EXPECT_TRUE(sampler.output().starts_with("int "));
  EXPECT_EQ(sampler.output().size(), 4 + 5 + 1);
}

TEST_F(Cli, UnderALauncherTheDataDegreeFillsTheRanks) {
  Process process(braidrun("4") + Words{"parallel.tensor=2"});
  ASSERT_EQ(process.wait(), 0) << process.errors();
  EXPECT_TRUE(contains(process.output(), {"data 2 × tensor 2 × pipeline 1"}));
}

TEST_F(Cli, BadInputGivesOneMessage) {
  const std::string tokens = source_path("tests/fixtures/llama/tokens.bin");
  expect_refused({"parallel.tensro=2"}, {"parallel.tensro", "tensor"});
  expect_refused({"parallel.tensor=5"}, {"parallel.tensor", "4 query heads"});
  expect_refused({"data.train=" + (folder_ / "absent.txt").string()}, {"absent.txt"});
  expect_refused({"data.train=" + tokens}, {"tokens.bin", "37"});
  expect_refused(
      {"model.vocab=101", "data.train=" + folder_.write("cut.bin", read_file(tokens).substr(0, 1100)).string()},
      {"cut.bin", "truncated"});
  expect_refused({"output=" + (folder_.write("file", "") / "run").string()}, {"output", "Not a directory"});
  config_ = folder_.write("twice.yaml", read_file(config_) + "train: {steps: 1}\n");
  expect_refused({}, {"twice.yaml:6", "train"});
}

TEST_F(Cli, AskingForAGpuThatIsNotThereSaysWhy) {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  expect_refused({"train.device=cuda"}, {"train.device", "no GPU can be used: ", "train.device: cpu"});
}

TEST_F(Cli, BadArgumentsAreNamed) {
  const std::vector<std::pair<Words, std::string>> cases{{{"braid"}, "command"},
                                                         {{"braid", "trian"}, "trian"},
                                                         {{"braid", "export", "a", "b", "--dtype", "fp8"}, "fp8"},
                                                         {{"braid", "export", folder_.path(), "b"}, folder_.path()},
                                                         {{"braidrun", "--nproc-per-node", "0", "true"}, "'0'"},
                                                         {{"braidrun", "--nnodes=two", "true"}, "--nnodes"},
                                                         {{"braidrun", "--nproc_per_node=2"}, "PROGRAM"}};
  for (const auto& [command, culprit] : cases) {
    Process process(command);
    EXPECT_EQ(process.wait(), 2) << culprit;
    EXPECT_TRUE(contains(process.errors(), {culprit}));
  }
}

TEST_F(Cli, TheLauncherLeavesAProgramItsOwnFlags) {
  Process process({"braidrun", "--nproc-per-node=1", "printf", "%s,", "--help", "--", "--nproc-per-node", "-x"});
  EXPECT_EQ(process.wait(), 0);
  EXPECT_EQ(process.output(), "--help,--,--nproc-per-node,-x,");
}

TEST_F(Cli, EarlierResultsAreNeverOverwritten) {
  ASSERT_EQ(Process(braid()).wait(), 0);
  const std::string metrics = read_file(folder_ / "run/metrics.jsonl");
  for (const Words& command : {braid(), braidrun("4")}) {
    Process again(command + Words{"train.seed=1"});
    EXPECT_EQ(again.wait(), 2);
    EXPECT_TRUE(contains(again.errors(), {"never overwritten"}));
    EXPECT_EQ(std::ranges::count(again.errors(), '\n'), 1) << again.errors();
  }
  EXPECT_EQ(read_file(folder_ / "run/metrics.jsonl"), metrics);
}

TEST_F(Cli, AClosedPipeOrOutputHarmsNoRun) {
  for (const auto& [name, redirection] : {std::pair{"piped", "| true"}, {"closed", ">&-"}}) {
    const Words shell{"braidrun", "env", "-u", "BRAID_STORE", "sh", "-c", fmt::format("\"$0\" \"$@\" {}", redirection)};
    EXPECT_EQ(Process(shell + Words{Process::program("braid")} + train(name)).wait(), 0);
    EXPECT_TRUE(read_file(folder_ / name / "metrics.jsonl").starts_with("{\"step\":1,")) << name;
    EXPECT_TRUE(fs::exists(folder_ / name / "checkpoints/step-2")) << name;
  }
}

TEST_F(Cli, TwoJobsRunAtOnce) {
  Process first(Words{"braid"} + train("first") + Words{"parallel.data=2"});
  Process second(Words{"braid"} + train("second") + Words{"parallel.data=2"});
  EXPECT_EQ(first.wait(), 0) << first.errors();
  EXPECT_EQ(second.wait(), 0) << second.errors();
}

class LostRank : public Cli, public testing::WithParamInterface<int> {};

TEST_P(LostRank, EndsTheJobIsNamedAndLeavesNoProcess) {
  Process job(braid() + cube_ + Words{"train.steps=100000", "parallel.timeout_s=4"});
  ASSERT_TRUE(eventually([&] { return job.output().find("loss") != std::string::npos; })) << job.errors();
  std::map<int, pid_t> ranks;
  find_ranks(job.id(), ranks);
  ASSERT_EQ(ranks.size(), 8);

  kill(ranks[5], GetParam());
  EXPECT_EQ(job.wait(), 1);
  EXPECT_TRUE(job.errors().starts_with("braid: rank 5 ")) << job.errors();
  EXPECT_EQ(job.errors().rfind("braid:"), 0) << job.errors();
  EXPECT_TRUE(contains(job.errors(), {"\n  rank 5 on ", ": waiting in "}));
  for (const auto& [rank, id] : ranks) EXPECT_FALSE(fs::exists(fmt::format("/proc/{}", id))) << rank;
}

INSTANTIATE_TEST_SUITE_P(Signal, LostRank, testing::Values(SIGKILL, SIGSTOP));

TEST_F(Cli, ARunThatDivergesSaysSoAndEnds) {
  Process process(braid() + cube_ + Words{"optimizer.lr=1e30", "train.steps=100"});
  EXPECT_EQ(process.wait(), 1);
  EXPECT_TRUE(contains(process.output(), {"step 2 was skipped"}));
  EXPECT_TRUE(contains(process.errors(), {"steps 2 to 11", "optimizer.lr"}));
  EXPECT_TRUE(contains(read_file(folder_ / "run/metrics.jsonl"), {"\"skipped\":true"}));
  EXPECT_EQ(Process(Words{"braid"} + train("short") + Words{"optimizer.lr=1e30", "train.steps=4"}).wait(), 1);
}

}  // namespace
}  // namespace braid::test
