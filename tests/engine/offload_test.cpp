#include <fmt/core.h>
#include <sys/resource.h>

#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/training.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

class Offloading : public testing::TestWithParam<std::string> {};

TEST_P(Offloading, ChangesNoBitOfWeightsOrCheckpoints) {
  for (const char* layout :
       {"parallel.zero=0 train.precision=bf16", "parallel.zero=1 parallel.data=2",
        "parallel.zero=2 parallel.data=2 parallel.pipeline=2",
        "parallel.zero=2 parallel.data=4 parallel.shard_size=2 train.reproducible=true",
        ("parallel.zero=3 parallel.data=2 parallel.tensor=2 parallel.pipeline=2 parallel.schedule=zbv "
         "parallel.sequence=true train.precision=bf16")}) {
    const TemporaryFolder folder;
    const auto train = [&](const std::string& offload) {
      Config config = tiny(fmt::format(
          "{} optimizer.name=adamw optimizer.lr=0.01 optimizer.weight_decay=0.1 train.steps=3 parallel.offload={}",
          layout, offload));
      config.output = folder / offload;
      return run(config, {late_devices(8)});
    };
    const Outcome outcome = train(GetParam());
    EXPECT_TRUE(matches(outcome, train("none"), exactly)) << layout;
    EXPECT_GT(outcome.ranks.at(0).memory.offloaded_bytes, 0);
    const fs::path shard = "checkpoints/step-3/rank-00000.safetensors";
    EXPECT_TRUE(read_file(folder / GetParam() / shard) == read_file(folder / "none" / shard)) << layout;
    EXPECT_TRUE(GetParam() == "host" || fs::is_empty(folder / "disk/offload"));
  }
}

TEST_P(Offloading, ServesOneRankUnderZero3) {
  const TemporaryFolder folder;
  const std::string offload =
      fmt::format("parallel.zero=3 parallel.offload={} parallel.offload_dir={}", GetParam(), folder.path().string());
  const Outcome outcome = run(tiny(offload), {late_devices(9)});
  EXPECT_TRUE(matches(outcome, run(tiny())));
  EXPECT_EQ(outcome.ranks.at(0).memory.at_peak[static_cast<size_t>(Category::gradients)], 0);
  expect_non_finite_step_is_skipped(offload + " train.precision=bf16");
}

INSTANTIATE_TEST_SUITE_P(To, Offloading, testing::Values("host", "disk"), [](const auto& info) { return info.param; });

TEST(DiskOffload, NeedsAFolderThatCanBeWritten) {
  const TemporaryFolder folder;
  const auto check = [](const std::string& settings) { return [=] { Engine::check(tiny(settings)); }; };
  EXPECT_TRUE(throws<ConfigError>(check("parallel.offload=disk"), {"Set parallel.offload_dir"}));
  EXPECT_TRUE(
      throws<ConfigError>(check("parallel.offload=disk parallel.offload_dir=" + folder.write("file", "").string()),
                          {"parallel.offload_dir", "Not a directory"}));
}

TEST(DiskOffload, ALackOfSpaceShowsBeforeStepOne) {
  const TemporaryFolder folder;
  const Config config =
      tiny("optimizer.name=adamw parallel.offload=disk parallel.offload_dir=" + folder.path().string());
  on_ranks(1, [&](World&) {
    const rlimit small{4096, 4096};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
    signal(SIGXFSZ, SIG_IGN);
    EXPECT_TRUE(throws<ConfigError>([&] { Engine{config}; }, {"KiB to offload", "reserve the space", "offload_dir"}));
  });
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

}  // namespace
}  // namespace braid::test
