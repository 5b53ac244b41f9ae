#pragma once

#include <optional>

#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include "tests/support/errors.h"
#include "tests/support/process.h"

namespace braid::test {

inline bool succeeds(const std::string& script) { return Process({"/bin/sh", "-c", script}).wait() == 0; }

inline int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at != text.npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// A shell command that runs another on both nodes, with $N set to 0 and 1.
inline std::string on_both_nodes(std::string_view command) {
  return fmt::format("(N=1; on node2 {0}) & (N=0; on node1 {0}) || {{ wait $!; exit 1; }}; wait $!", command);
}

/// Runs scripts beside the two machines that bin/in-cluster makes. They share a home, which starts empty.
class Machines : public testing::Test {
 protected:
  void SetUp() override {
    if (!succeeds("unshare --net --pid --fork --mount-proc ip link add name one type veth peer name two")) {
      GTEST_SKIP() << "namespaces need root and iproute2";
    }
    if (!succeeds(fmt::format("PATH={}:$PATH; command -v {}", Process::program(""), launcher()))) {
      GTEST_SKIP() << launcher() << " is not in PATH";
    }
  }

  /// The program that the test needs.
  virtual std::string launcher() const { return "bash"; }

  /// Returns the script's status. $PROGRAM is `braid` with these arguments.
  int run(const std::string& script, const std::string& arguments, const std::string& variable = "FAMILY=ipv4") {
    const bool slurm = launcher() == "srun" || launcher() == "sbatch";
    process_.emplace(std::vector<std::string>{
        "/usr/bin/env", variable, fmt::format("PATH={}:{}", Process::program(""), std::getenv("PATH")),
        "PROGRAM=braid " + arguments, source_path("tests/tools/launch/bin/in-cluster"), folder_.path(),
        (slurm ? "start-slurm\n" : "") + script});
    return process_->wait();
  }

  std::string train(std::string_view settings = "") const {
    return fmt::format("train {} train.device=cpu parallel.data=2 parallel.pipeline=2 train.steps=5 output={} {}",
                       source_path("tests/fixtures/tiny.yaml").string(), (folder_ / "run").string(), settings);
  }

  std::string printed() const { return process_->output() + process_->errors(); }

  /// Compares the last loss in a run's folder with that of `braid train` alone.
  void expect_usual_result(std::string_view settings = "", const std::string& output = "run") const {
    const std::string alone = fmt::format("{} output={}-alone", settings, (folder_ / output).string());
    ASSERT_TRUE(succeeds(Process::program("braid") + " " + train(alone)));
    const auto last_loss = [&](const std::string& name) {
      const std::string lines = read_file(folder_ / name / "metrics.jsonl");
      return YAML::Load(lines.substr(lines.rfind('{')))["loss"].as<double>();
    };
    EXPECT_EQ(last_loss(output), last_loss(output + "-alone"));
  }

  TemporaryFolder folder_;
  std::optional<Process> process_;
};

}  // namespace braid::test
