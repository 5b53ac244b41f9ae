#pragma once

#include <regex>

#include <fmt/core.h>

#include "io/folders.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"
#include "tests/support/training.h"

namespace braid::test {

using Names = std::vector<std::string>;

/// Runs with outputs, whose results depend on all that a checkpoint holds. An epoch is 4 steps.
class Runs : public testing::Test {
 protected:
  static std::string text(int first = 0) {
    std::string letters;
    for (int i = first; i <= first + 16 * 8; ++i) letters += static_cast<char>('a' + i * i % 23);
    return letters;
  }

  Config config(const std::string& settings = "", const std::string& output = "run") const {
    Config config = tiny(fmt::format(
        "model.vocab=256 model.layers=2 model.dropout=0.1 data.train={} data.seq_len=8 train.global_batch=4 "
        "train.steps=8 optimizer.name=adamw optimizer.lr=0.01 optimizer.schedule=cosine optimizer.warmup_steps=3 {}",
        data_.string(), settings));
    config.output = folder_ / output;
    return config;
  }

  /// Trains to the end, or until the last rank asks to stop in that step.
  static Outcome train(const Config& config, int64_t last_step = -1) { return run(config, {.stop_after = last_step}); }

  /// metrics.jsonl without its times.
  std::string history(const std::string& output = "run") const {
    const std::regex times(R"re(,"([a-z_]+_s|mfu)":[^,}]*)re");
    return std::regex_replace(read_file(folder_ / output / "metrics.jsonl"), times, "");
  }

  Names checkpoints(const std::string& output = "run") const { return list_folder(folder_ / output / "checkpoints"); }

  TemporaryFolder folder_;
  std::filesystem::path data_ = folder_.write("text.txt", text());
};

}  // namespace braid::test
