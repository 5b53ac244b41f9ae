#pragma once

#include <algorithm>
#include <fstream>
#include <map>

#include "tests/support/errors.h"
#include "tests/support/process.h"

namespace braid::test {

using Words = std::vector<std::string>;

inline Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

/// The processes below `parent` that have a rank, by rank.
inline void find_ranks(pid_t parent, std::map<int, pid_t>& ranks) {
  std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", parent));
  for (pid_t child = 0; children >> child;) {
    std::ifstream variables(fmt::format("/proc/{}/environ", child));
    for (std::string variable; std::getline(variables, variable, '\0');) {
      if (variable.starts_with("RANK=")) ranks[std::stoi(variable.substr(5))] = child;
    }
    find_ranks(child, ranks);
  }
}

class Cli : public testing::Test {
 protected:
  Words train(const std::string& output = "run") const {
    return {"train", config_, "train.device=cpu", "output=" + (folder_ / output).string()};
  }
  Words braid() const { return Words{"braid"} + train(); }
  Words braidrun(const std::string& ranks) const {
    return Words{"braidrun", "--nproc-per-node", ranks, Process::program("braid")} + train();
  }

  /// With and without a launcher: status 2, one line, and no results.
  void expect_refused(const Words& overrides, std::initializer_list<std::string_view> parts) const {
    for (const Words& start : {braid() + Words{"parallel.data=4"}, braidrun("4")}) {
      Process process(start + overrides);
      EXPECT_EQ(process.wait(), 2);
      EXPECT_TRUE(contains(process.errors(), parts));
      EXPECT_EQ(std::ranges::count(process.errors(), '\n'), 1) << process.errors();
      EXPECT_FALSE(std::filesystem::exists(folder_ / "run"));
    }
  }

  TemporaryFolder folder_;
  std::string config_ = source_path("tests/fixtures/tiny.yaml");
  Words cube_{"parallel.data=2", "parallel.tensor=2", "parallel.pipeline=2", "parallel.zero=3"};
};

}  // namespace braid::test
