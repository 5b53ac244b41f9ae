// The progress line and `braid report`, as a user runs them.

#include <regex>

#include <pty.h>

#include "tests/tools/cli/programs.h"

namespace braid::test {
namespace {

const std::string progress_start = R"(step +\d+/\d+  loss [\d.]+  )";

TEST_F(Cli, ProgressIsPlainLinesInAFileAndAReportFollows) {
  Process job(braid() + Words{"train.steps=4", "train.eval_every=2", "data.validation=synthetic", "parallel.data=2"});
  ASSERT_EQ(job.wait(), 0) << job.errors();
  const std::regex line(
      progress_start +
      R"(norm [\d.]+  lr \S+  \S+ tokens/s  mfu [\d.]+%  memory [\d.]+ KiB  validation [\d.]+  \w+ left\n)");
  EXPECT_TRUE(std::regex_search(job.output(), line)) << job.output();
  EXPECT_EQ(job.output().find_first_of("\r\033"), std::string::npos);

  Process report({"braid", "report", folder_ / "run"});
  ASSERT_EQ(report.wait(), 0) << report.errors();
  EXPECT_TRUE(report.output().ends_with("/run/report.html\n")) << report.output();
  EXPECT_TRUE(contains(read_file(folder_ / "run/report.html"), {"Timeline", "data 2 × tensor 1 × pipeline 1"}));

  for (const Words& bad : {Words{}, {folder_ / "absent"}, {folder_ / "run", "--out", folder_ / "run/config.yaml"}}) {
    Process refused(Words{"braid", "report"} + bad);
    EXPECT_EQ(refused.wait(), 2);
    EXPECT_EQ(std::ranges::count(refused.errors(), '\n'), 1) << refused.errors();
  }
}

TEST_F(Cli, OnATerminalProgressIsRedrawnAndLosesNoFigureInEightyColumns) {
  int screen = -1;
  int terminal = -1;
  const winsize size{.ws_row = 24, .ws_col = 80};
  ASSERT_EQ(openpty(&screen, &terminal, nullptr, nullptr, &size), 0);
  fcntl(screen, F_SETFL, O_NONBLOCK);
  const std::string redirected = fmt::format("exec \"$0\" \"$@\" >&{}", terminal);
  const Words shell{"braidrun", "env", "-u", "BRAID_STORE", "bash", "-c", redirected, Process::program("braid")};
  Process job(shell + train() + Words{"train.steps=100000"});

  const std::regex line("\r\033\\[K(" + progress_start + R"(\S+ tok\S+  mfu [\d.]+%  .*KiB  \w+ left)\r)");
  std::string shown;
  std::smatch match;
  ASSERT_TRUE(eventually([&] {
    for (char byte = 0; read(screen, &byte, 1) == 1;) shown += byte;
    return std::regex_search(shown, match, line);
  })) << shown
      << job.errors();
  EXPECT_LT(match.length(1), 80);
  kill(job.id(), SIGTERM);
  job.wait();
  close(screen);
  close(terminal);
}

}  // namespace
}  // namespace braid::test
