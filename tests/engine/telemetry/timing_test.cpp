// Profiles and traces of real runs.

#include <numeric>
#include <thread>

#include <braid/config/cluster.h>
#include "core/background.h"
#include "engine/telemetry/profile.h"
#include "kernels/cpu/device.h"
#include "tests/engine/runs.h"
#include "tests/engine/telemetry/traces.h"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

/// A CPU whose compute stream takes `pace` longer over each forward and backward pass of two layers. That dwarfs the
/// model's own time, and so most of what other processes on the machine could do to it.
class PacedDevice final : public Device {
 public:
  PacedDevice(std::chrono::milliseconds pace, int64_t* readings) : pace_(pace), readings_(readings) {}

  void begin_range(const char* name) override {
    const std::string_view action = name;
    computes_ = std::isupper(name[0]) != 0 && (action.ends_with("[1]") || action.ends_with("[2]"));
  }
  void end_range() override {
    if (!std::exchange(computes_, false)) return;
    compute().call_host(background_.call([pace = pace_] { std::this_thread::sleep_for(pace); }));
  }
  double seconds_between(const Event& earlier, const Event& later) override {
    ++*readings_;
    return inner_->seconds_between(earlier, later);
  }

  std::string description() const override { return inner_->description(); }
  DeviceTraits traits() const override { return inner_->traits(); }
  Memory allocate(int64_t bytes) override { return inner_->allocate(bytes); }
  Memory allocate_pinned(int64_t bytes) override { return inner_->allocate_pinned(bytes); }
  Stream& compute() override { return inner_->compute(); }
  Stream& add_stream(std::string name) override { return inner_->add_stream(name); }
  Operators& operators() override { return inner_->operators(); }

 private:
  std::unique_ptr<Device> inner_ = cpu::make_device();
  Background background_{1};
  std::chrono::milliseconds pace_;
  int64_t* readings_;
  bool computes_ = false;
};

class Timing : public Runs {
 protected:
  Profile paced(const std::string& layout, int slow_rank) {
    run(config("train.steps=6 checkpoint.enabled=false " + layout), {.make_device = [&](int rank) {
          return std::make_unique<PacedDevice>(rank == slow_rank ? 40ms : 10ms, &readings_);
        }});
    return profile();
  }
  Profile profile() const { return Profile::load(folder_ / "run/profile.json"); }
  std::string page() const { return read_file(write_report({folder_ / "run"})); }

  static double share(const Profile& profile, int rank, TimeUse use) {
    std::vector<double> shares;
    for (const Profile::Step& step : profile.steps) {
      const TimeSplit& split = step.ranks.at(rank);
      shares.push_back(split[static_cast<size_t>(use)] / std::reduce(split.begin(), split.end()));
    }
    std::ranges::sort(shares);
    return shares[shares.size() / 2];
  }

  int64_t readings_ = 0;
};

TEST_F(Timing, ASlowReplicaIsNamedAndTheOthersWaitOnItsAxis) {
  const Profile profile = paced("parallel.data=4", 2);
  ASSERT_EQ(find_stragglers(profile).size(), 1);
  EXPECT_TRUE(contains(page(), {"Straggler: rank 2 on "}));
  EXPECT_GT(share(profile, 0, TimeUse::data), share(profile, 0, TimeUse::compute));
  EXPECT_GT(share(profile, 2, TimeUse::compute), share(profile, 2, TimeUse::data));
  for (const TimeUse use : {TimeUse::tensor, TimeUse::pipeline, TimeUse::offload, TimeUse::bubble}) {
    EXPECT_EQ(share(profile, 0, use), 0);
  }
}

TEST_F(Timing, ASlowStageIsNamedAndMakesABubbleElsewhere) {
  const Profile profile = paced("parallel.pipeline=2 parallel.layers_per_stage=[1,1] train.global_batch=2", 0);
  EXPECT_TRUE(contains(page(), {"Straggler: rank 0 on "}));
  EXPECT_GT(share(profile, 1, TimeUse::bubble), 0.5);
}

TEST_F(Timing, NoRankIsNamedWhereNoneIsSlow) {
  const Profile profile =
      paced("parallel.tensor=2 parallel.pipeline=2 parallel.layers_per_stage=[1,1] train.global_batch=2", -1);
  EXPECT_TRUE(contains(page(), {"No straggler", "Timeline", "F1.1: ", "bubble: "}));
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_GT(share(profile, rank, TimeUse::tensor), 0);
    EXPECT_GT(share(profile, rank, TimeUse::bubble), 0);
    EXPECT_EQ(share(profile, rank, TimeUse::data), 0);
  }
}

TEST_F(Timing, OnlyEarlyStepsAndEveryHundredthAreTimed) {
  const EngineOptions options{.make_device = [&] { return std::make_unique<PacedDevice>(0ms, &readings_); }};
  Engine engine(config("train.steps=102 train.global_batch=1 checkpoint.enabled=false"), {}, options);
  std::vector<int64_t> timed;
  while (engine.steps_done() < 102) {
    const StepMetrics metrics = engine.step();
    if (std::exchange(readings_, 0) > 0) timed.push_back(metrics.step);
    ASSERT_TRUE(metrics.mfu > 0 && metrics.mfu < 1);
    ASSERT_EQ(metrics.peak_bytes, engine.usage().memory.peak_bytes);
  }
  EXPECT_EQ(timed, (std::vector<int64_t>{2, 3, 4, 5, 6, 100}));
  EXPECT_EQ(profile().steps.size(), timed.size());
  EXPECT_EQ(list_folder(folder_ / "run"),
            (Names{".lease", ".lock", "config.yaml", "metrics.jsonl", "profile.json", "tensorboard"}));

  Engine(tiny("telemetry.trace_steps=5"), {}, options).train();
  EXPECT_EQ(readings_, 0) << "without an output";
}

TEST_F(Timing, UtilisationIsAShareOfTheClusterFilesRate) {
  const std::filesystem::path cluster = source_path("configs/clusters/h100.yaml");
  const StepMetrics step = run(tiny("parallel.tensor=2 parallel.cluster=" + cluster.string())).steps.back();
  // Six for each weight of a product, attention's two products over half of the sequence, and the embedding's row.
  const double flops_a_token = 6 * (4 * (16 * (16 + 8 + 8 + 16) + 3 * 16 * 23) + 37 * 16) + 4 * 6 * 16 * 16 + 3 * 16;
  const double peak = 2 * load_cluster(cluster).peak_flops(DType::f32);
  EXPECT_DOUBLE_EQ(step.mfu.value_or(0), flops_a_token * step.tokens_per_s / peak);
}

TEST_F(Timing, ATraceHasAllRanksAndStreamsAndChangesNoBit) {
  Config traced = config(
      "parallel.data=2 parallel.tensor=2 parallel.pipeline=2 parallel.zero=3 parallel.offload=disk "
      "parallel.schedule=zero_bubble train.steps=3 telemetry.trace_steps=2 telemetry.trace_from=1");
  const Outcome outcome = run(traced, {.make_device = late_devices(1)});
  const auto ranks = read_trace(traced.output / "trace-1.json");
  ASSERT_EQ(ranks.size(), 8);
  for (const auto& [rank, names] : ranks) {
    for (const char* name : {"compute/step 1", "compute/step 2", "compute/update", "data/all_gather",
                             "data/reduce_scatter", "tensor/all_reduce", "store/host call"}) {
      EXPECT_TRUE(names.contains(name)) << name << " on rank " << rank;
    }
    EXPECT_FALSE(names.contains("compute/step 3"));
    EXPECT_EQ(names.count(rank < 4 ? "activations/send" : "activations/receive"), 2 * 2);
  }

  traced.output.clear();
  traced.data.cache_dir = folder_ / "cache";
  traced.parallel.offload_dir = folder_ / "offload";
  EXPECT_TRUE(matches(outcome, run(traced), exactly));
}

TEST_F(Timing, AResumeKeepsTheEarlierTraceAndSaysIfItTracesNothing) {
  train(config("telemetry.trace_steps=20"), 3);
  train(config("telemetry.trace_steps=20"), 5);
  EXPECT_TRUE(read_trace(folder_ / "run/trace-2.json").at(0).contains("compute/step 3"));
  EXPECT_TRUE(read_trace(folder_ / "run/trace-4.json").at(0).contains("compute/step 5"));
  EXPECT_TRUE(contains(train(config("telemetry.trace_steps=2")).log, {"nothing will be traced", "steps 6 to 8"}));
}

}  // namespace
}  // namespace braid::test
