// Real programs on two nodes, which are network namespaces with a cable between them. Each has its own
// System V memory too, or UCX would go around the cable, and its own /sys, where UCX looks for interfaces.

#include <yaml-cpp/yaml.h>

#include "tests/tools/cli/launchers.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

bool succeeds(const Words& command) { return Process(with_environment(command)).wait() == 0; }

std::string python() {
  const char* chosen = std::getenv("PYTHON_EXEC");
  return chosen != nullptr ? chosen : "python3";
}

bool has_pytorch() { return succeeds({python(), "-c", "import importlib.util as u; exit(not u.find_spec('torch'))"}); }
constexpr const char* no_pytorch = "there is no PyTorch: set PYTHON_EXEC to a Python that has it";

class Cluster : public Launchers {
 protected:
  void SetUp() override {
    if (!succeeds({"unshare", "--net", "ip", "link", "add", "name", "one", "type", "veth", "peer", "name", "two"})) {
      GTEST_SKIP() << "network namespaces need root and iproute2";
    }
    for (int node = 0; node < 2; ++node) {
      holders_[node].emplace(with_environment({"unshare", "--net", "--ipc", "--mount"}) +
                             script(fmt::format("mount -t sysfs sysfs /sys && touch node{} && exec sleep 300", node)));
      ASSERT_TRUE(appears(fmt::format("node{}", node)));
    }
    ip(0, fmt::format("link add name cable type veth peer name cable netns {}", holders_[1]->id()));
    for (int node = 0; node < 2; ++node) {
      ip(node, fmt::format("address add 10.77.0.{}/24 dev cable", node + 1));
      for (const char* device : {"lo", "cable"}) ip(node, fmt::format("link set {} up", device));
    }
    for (int node = 0; node < 2; ++node) {  // the kernel takes up to a second to notice the carrier
      ASSERT_TRUE(eventually([&] {
        return Process(on(node) + Words{"grep", "-qx", "up", "/sys/class/net/cable/operstate"}).wait() == 0;
      }));
    }
  }

  Words on(int node) const {
    return with_environment({"nsenter", "--net", "--ipc", "--mount", "--target", std::to_string(holders_[node]->id())});
  }
  void ip(int node, const std::string& words) const {
    ASSERT_EQ(Process(on(node) + script("ip " + words)).wait(), 0) << words;
  }

  int64_t steps_taken() const {
    const fs::path metrics = folder_ / "run/metrics.jsonl";
    return fs::exists(metrics) ? std::ranges::count(read_file(metrics), '\n') : 0;
  }

  int64_t bytes_over_the_cable() const {
    const std::string table = read_file(fmt::format("/proc/{}/net/dev", holders_[0]->id()));
    return std::stoll(table.substr(table.find("cable:") + 6));
  }

  std::array<std::optional<Process>, 2> holders_;
};

TEST_F(Cluster, CuttingANodeOffLeavesASmallerJobThatFinishes) {
  const Words settings{"train.steps=300", "train.reproducible=true", "checkpoint.every=10"};
  const Words command = Words{Process::program("braidrun"), "--nnodes=1:2",
                              "--nproc-per-node=2",         "--rdzv-backend=c10d",
                              "--rdzv-endpoint=10.77.0.1",  "--rdzv-conf=keep_alive_interval=1,join_timeout=3",
                              Process::program("braid")} +
                        train() + settings;
  Process leader(on(0) + command);
  Process follower(on(1) + command);
  ASSERT_TRUE(eventually([&] { return steps_taken() >= 30; })) << leader.errors() << follower.errors();
  std::map<int, pid_t> ranks;
  find_ranks(follower.id(), ranks);
  ASSERT_EQ(ranks.size(), 2);
  const int64_t bytes = bytes_over_the_cable();
  ip(1, "link set cable down");

  ASSERT_TRUE(eventually([&] { return contains(leader.errors(), {"2 on 1 of at most 2 nodes"}); })) << leader.errors();
  for (const auto& [rank, id] : ranks) EXPECT_NE(kill(id, 0), 0) << "rank " << rank << " runs beside the smaller job";
  EXPECT_EQ(leader.wait(), 0) << leader.errors();
  EXPECT_EQ(follower.wait(), 1);
  EXPECT_TRUE(contains(leader.errors(), {"node 1", "was lost"}));
  EXPECT_TRUE(contains(follower.errors(), {"the leading node", "was lost"}));
  EXPECT_TRUE(contains(leader.output(), {"data 4", "on cable", "data 2", "resuming after step"}));
  EXPECT_GT(bytes, 30 * 4 * 8000) << "each step's gradients, of over 8,000 parameters, cross the cable";

  ASSERT_EQ(Process(Words{"braid"} + train("unbroken") + settings).wait(), 0);
  const auto losses = [&](const std::string& run) {
    std::vector<std::string> found;
    std::istringstream lines(read_file(folder_ / run / "metrics.jsonl"));
    for (std::string line; std::getline(lines, line);) found.push_back(YAML::Load(line)["loss"].Scalar());
    return found;
  };
  EXPECT_EQ(losses("run").size(), 300);
  EXPECT_EQ(losses("run"), losses("unbroken"));
}

TEST_F(Cluster, ALeaderNeedNotHaveTheAddressThatItIsGiven) {
  const Words start{Process::program("braidrun"), "--nnodes=2"};
  Process leader(on(0) + start + Words{"--master-addr=10.77.0.99", "true"});
  Process follower(on(1) + start + Words{"--master-addr=10.77.0.1", "--node-rank=1", "printenv", "MASTER_ADDR"});
  for (Process* node : {&leader, &follower}) EXPECT_EQ(node->wait(), 0) << node->errors();
  EXPECT_EQ(follower.output(), "10.77.0.1\n");
}

TEST_F(Cluster, RunsAPyTorchScript) {
  if (!has_pytorch()) GTEST_SKIP() << no_pytorch;
  const auto command = [&](int node) {
    return on(node) + Words{"env",
                            "GLOO_SOCKET_IFNAME=cable",
                            Process::program("braidrun"),
                            "--nnodes=2",
                            fmt::format("--node_rank={}", node),
                            "--master_addr=10.77.0.1",
                            source_path("tests/fixtures/ddp.py")};
  };
  Process first(command(0));
  Process second(command(1));
  for (Process* node : {&first, &second}) EXPECT_EQ(node->wait(), 0) << node->errors();
  EXPECT_EQ(first.output() + second.output(), "rank 0 of 2: gradient 1.5\nrank 1 of 2: gradient 1.5\n");
}

// In a namespace, since PyTorch listens on all interfaces.
TEST_F(Cluster, RunsAPyTorchModuleOnOneNode) {
  if (!has_pytorch()) GTEST_SKIP() << no_pytorch;
  Process job(on(0) + Words{"env", "GLOO_SOCKET_IFNAME=lo", "PYTHONDONTWRITEBYTECODE=1",
                            "PYTHONPATH=" + source_path("tests/fixtures").string(), Process::program("braidrun"),
                            "--standalone", "--nproc-per-node=2", "-m", "ddp"});
  EXPECT_EQ(job.wait(), 0) << job.errors();
  EXPECT_EQ(lines_of(job.output()), lines_of("rank 0 of 2: gradient 1.5\nrank 1 of 2: gradient 1.5\n"));
}

}  // namespace
}  // namespace braid::test
