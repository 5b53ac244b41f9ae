#include "tests/support/letter_tokenizer.h"
#include "tests/tools/cli/programs.h"

namespace braid::test {
namespace {

TEST_F(Cli, DataShowsSamplesWithTheirMasks) {
  const std::string records =
      folder_.write("a.jsonl", "{\"prompt\": \"2+2=\", \"completion\": \"4\"}\n{\"text\": \"ab\"}");
  const Words command{"braid",
                      "data",
                      config_,
                      "output=" + (folder_ / "run").string(),
                      "data.train=" + records,
                      "model.vocab=null",
                      "data.tokenizer=" + write_letter_tokenizer(folder_).string(),
                      "data.seq_len=9",
                      "parallel.data=8"};
  Process text(command);
  ASSERT_EQ(text.wait(), 0) << text.errors();
  EXPECT_TRUE(contains(text.output(), {"from 2 documents", "4 of 9 targets", "\n<s>2+2=⟦4</s>⟧\n", "\n<s>⟦ab</s>⟧\n"}));
  Process json(command + Words{"--json"});
  ASSERT_EQ(json.wait(), 0) << json.errors();
  EXPECT_EQ(json.output(), R"({"inputs":[130,50,43,50,61,52,130,128,0],"targets":[-1,-1,-1,-1,52,131,128,131,-1],)"
                           R"("positions":[0,1,2,3,4,5,0,1,0]})"
                           "\n");
}

TEST_F(Cli, TokenizedFilesTrainAsTheirTextDoes) {
  std::string text;
  for (int i = 0; i < 100; ++i) text += std::to_string(i * i) + " ab\n";
  const std::string file = folder_.write("a.txt", text);
  const std::string tokenizer = write_letter_tokenizer(folder_);
  const Words tokenize{"braid", "tokenize", file, "--tokenizer", tokenizer, "--out", folder_ / "a"};
  ASSERT_EQ(Process(tokenize).wait(), 0);
  EXPECT_EQ(Process(tokenize).wait(), 2);

  const auto first_loss = [&](const Words& start, const std::string& output, const std::string& data) {
    Process process(start + train(output) +
                    Words{"model.vocab=null", "parallel.data=2", "train.epochs=1", "data.tokenizer=" + tokenizer,
                          "data.train=" + data});
    EXPECT_EQ(process.wait(), 0) << process.errors();
    EXPECT_TRUE(contains(process.output(), {"40 samples", "step 1/5", "step 5/5"}));
    const std::string metrics = read_file(folder_ / output / "metrics.jsonl");
    return metrics.substr(0, metrics.find("grad_norm"));
  };
  const std::string expected = first_loss({"braid"}, "tokens", folder_ / "a");
  EXPECT_EQ(first_loss({"braid"}, "text", file), expected);
  EXPECT_EQ(first_loss({"braidrun", "--nproc-per-node", "2", Process::program("braid")}, "launched", file), expected);
}

}  // namespace
}  // namespace braid::test
