// The manual's commands for several nodes, read from its pages and run as they stand there.

#include <sstream>

#include "tests/tools/launch/machines.h"

namespace braid::test {
namespace {

struct Example {
  std::string name;
  std::string page;
  std::string launcher;
  std::string mark;  ///< Tells the line from the page's other examples.
  bool on_each_node = false;

  friend std::ostream& operator<<(std::ostream& stream, const Example& example) { return stream << example.name; }
};

class Manual : public Machines, public testing::WithParamInterface<Example> {
 protected:
  std::string launcher() const override { return GetParam().launcher; }

  static std::string command() {
    std::istringstream page(read_file(source_path("docs") / GetParam().page));
    for (std::string line; std::getline(page, line);) {
      if (line.starts_with("    ") && contains(line, {GetParam().launcher + " ", GetParam().mark})) return line;
    }
    throw Error("the page has no such example");
  }
};

TEST_P(Manual, TrainsOneJobOfSixteenRanks) {
  std::string config = read_file(source_path("tests/fixtures/tiny.yaml"));
  const size_t line = config.find("train: {");
  config.replace(line, config.find('\n', line) - line,
                 "train: {steps: 2, global_batch: 16, micro_batch: 1, device: cpu}");
  folder_.write("run.yaml", config + "output: run\n");
  folder_.write("command", command());
  std::filesystem::create_directory_symlink(source_path("examples"), folder_ / "examples");

  // The variables only shorten the wait for a third node, and keep sbatch from returning at once.
  const std::string script = "export PET_RDZV_CONF=last_call_timeout=0 SBATCH_WAIT=1 SBATCH_OUTPUT=log\n" +
                             (GetParam().on_each_node ? on_both_nodes("N=$N bash command") : "on node1 bash command") +
                             "\n[[ ! -e log ]] || cat log";
  ASSERT_EQ(run(script, ""), 0) << printed();
  EXPECT_TRUE(contains(printed(), {"data 16", "on cable"}));
  EXPECT_EQ(occurrences(read_file(folder_ / "run/metrics.jsonl"), "\n"), 2);
  EXPECT_EQ(occurrences(printed(), read_file(folder_ / "home/.braid-job-secret").substr(0, 16)), 0);
}

INSTANTIATE_TEST_SUITE_P(, Manual,
                         testing::Values(Example{"braidrun_static", "clusters.md", "braidrun", "--node-rank", true},
                                         Example{"braidrun_elastic", "clusters.md", "braidrun", "c10d", true},
                                         Example{"torchrun", "clusters.md", "torchrun", "--nnodes", true},
                                         Example{"open_mpi", "clusters.md", "mpirun", "--host"},
                                         Example{"mpich", "clusters.md", "mpiexec.hydra", "-hosts"},
                                         Example{"srun", "clusters.md", "srun", "--nodes"},
                                         Example{"sbatch", "clusters.md", "sbatch", "--nodes"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace braid::test
