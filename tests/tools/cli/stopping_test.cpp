// Pre-emption, as a user meets it.

#include "tests/tools/cli/programs.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

struct Request {
  std::string name;
  int signal;
  int ranks;
  std::optional<int> rank;  ///< Otherwise the process that the user started gets it.
};

class Stopping : public Cli, public testing::WithParamInterface<Request> {};

TEST_P(Stopping, SavesOneStepOnAllRanksAndResumes) {
  const auto& [name, signal, count, rank] = GetParam();
  const Words command = braid() + Words{"train.steps=1000000", fmt::format("parallel.data={}", count)};
  Process job(command);
  ASSERT_TRUE(eventually([&] { return job.output().find("loss") != std::string::npos; })) << job.errors();
  std::map<int, pid_t> ranks;
  find_ranks(job.id(), ranks);
  kill(rank ? ranks.at(*rank) : job.id(), signal);
  EXPECT_EQ(job.wait(), 75);
  EXPECT_EQ(job.errors(), "");

  const auto steps = std::ranges::count(read_file(folder_ / "run/metrics.jsonl"), '\n');
  EXPECT_TRUE(fs::exists(folder_ / fmt::format("run/checkpoints/step-{}", steps)));
  Process again(command + Words{"train.max_minutes=1e-6"});
  EXPECT_EQ(again.wait(), 75) << again.errors();
  EXPECT_TRUE(contains(again.output(), {fmt::format("resuming after step {} ", steps),
                                        fmt::format("stopped after step {} ", steps + 1)}));
}

INSTANTIATE_TEST_SUITE_P(By, Stopping,
                         testing::Values(Request{"term", SIGTERM, 3}, Request{"usr1", SIGUSR1, 3},
                                         Request{"ctrl_c", SIGINT, 3}, Request{"term_to_a_rank", SIGTERM, 3, 2},
                                         Request{"usr1_to_a_rank", SIGUSR1, 3, 0}, Request{"ctrl_c_alone", SIGINT, 1},
                                         Request{"hang_up", SIGHUP, 3}, Request{"hang_up_alone", SIGHUP, 1}),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace braid::test
