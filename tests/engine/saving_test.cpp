#include <atomic>
#include <cmath>
#include <csignal>
#include <fstream>
#include <set>

#include <sys/mman.h>

#include "engine/checkpoint/checkpoint_reader.h"
#include "engine/checkpoint/history.h"
#include "io/json.h"
#include "tests/engine/faulty_disk.h"
#include "tests/engine/runs.h"
#include "tests/support/process.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using Saving = Runs;

TEST_F(Saving, KeepsTheNewestAndTheMilestones) {
  train(config("parallel.data=2 train.steps=11 checkpoint.every=2 checkpoint.keep=2 checkpoint.keep_every=3"));
  EXPECT_EQ(checkpoints(), (Names{"step-10", "step-11", "step-3", "step-6", "step-9"}));
  train(config("train.steps=12 checkpoint.keep=1"));
  EXPECT_EQ(checkpoints(), (Names{"step-11", "step-12", "step-3", "step-6", "step-9"})) << "step 11 was the run's last";
}

TEST_F(Saving, ARunThatDivergesKeepsItsLastGoodCheckpointAndNamesIt) {
  Engine engine(config("train.steps=30 checkpoint.every=1 checkpoint.keep=1"));
  engine.step();
  engine.step();
  engine.save();
  engine.write_parameter("model.norm.weight", std::vector<float>(*engine.config().model.hidden, INFINITY));
  EXPECT_TRUE(throws<Error>([&] { engine.train(); }, {"diverged", "last good checkpoint is", "checkpoints/step-2"}));
  EXPECT_EQ(checkpoints(), Names{"step-2"});
}

TEST_F(Saving, TheFirstCheckpointFlushesTheParentsOfANewOutput) {
  std::set<fs::path> flushed;
  before_disk_call = [&](const char* path) {
    flushed.emplace(path);
    return 0;
  };
  Engine(config("train.steps=1", "a/b/run")).train();
  before_disk_call = {};
  for (fs::path folder = folder_ / "a/b/run"; folder != folder_.path().parent_path(); folder = folder.parent_path())
    EXPECT_TRUE(flushed.contains(folder)) << folder;
}

TEST_F(Saving, GoesByTheClockToo) {
  train(config("parallel.data=2 checkpoint.every_minutes=1e-9 checkpoint.keep=8 checkpoint.background=false"));
  EXPECT_EQ(checkpoints().size(), 8);
  EXPECT_EQ(train(config("parallel.data=2 train.max_minutes=1e-9", "limited")).steps.size(), 1);
  EXPECT_EQ(checkpoints("limited"), Names{"step-1"});
}

TEST_F(Saving, AStalledWriterGivesTheBytesOfABlockingSave) {
  const std::string settings = "parallel.data=2 parallel.zero=3 parallel.offload=host checkpoint.every=5 ";
  train(config(settings + "checkpoint.background=false", "blocking"));
  const auto drive = [&](Engine& engine) {
    std::atomic<int64_t> steps = 0;
    before_disk_call = [&](std::string_view path) {
      return path.ends_with("profile.json.partial") || eventually([&] { return steps >= 7; }) ? 0 : EIO;
    };
    while (steps < 7) steps = engine.step().step;
    engine.train();
  };
  run(config(settings), {.make_device = late_devices(1), .drive = drive});
  for (const char* file : {"rank-00000.safetensors", "rank-00001.safetensors"}) {
    const fs::path path = fs::path("checkpoints/step-5") / file;
    EXPECT_TRUE(read_file(folder_ / "run" / path) == read_file(folder_ / "blocking" / path)) << file;
  }
}

class Fault : public Runs, public testing::WithParamInterface<bool> {};

// The k-th call on the disk, by any rank, kills its rank or finds the disk full.
TEST_P(Fault, AtAnyStageOfASaveLosesNothingAndBlocksNoRestart) {
  const std::string settings = "parallel.data=2 parallel.zero=1 train.steps=3 checkpoint.every=1 checkpoint.keep=1";
  const Outcome unbroken = train(config(settings, "unbroken"));
  train(config(settings, "begun"), 1);
  auto* countdown = new (mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) std::atomic<int>;
  constexpr int could_not_remove = 3;
  const auto faulty = [&](World& world) {
    before_disk_call = [&](const char*) {
      if (--*countdown != 0) return 0;
      if (GetParam()) raise(SIGKILL);
      return ENOSPC;
    };
    bool warned = false;
    Engine(config(settings), world, {.log = [&](std::string_view line) { warned |= line.starts_with("warning"); }})
        .train();
    return warned ? could_not_remove : 0;
  };
  int faults = 0;
  for (;; ++faults) {
    SCOPED_TRACE(faults);
    fs::remove_all(folder_ / "run");
    fs::copy(folder_ / "begun", folder_ / "run", fs::copy_options::recursive);
    *countdown = faults + 1;
    std::string message;
    const int status = run_local_ranks(2, faulty, [&](std::string_view line) { message = line; });
    if (*countdown > 0) break;
    if (status != could_not_remove) {
      EXPECT_EQ(status, 1);
      EXPECT_TRUE(GetParam() ? contains(message, {"SIGKILL"}) : contains(message, {"/", ": No space left"}));
    }
    ASSERT_TRUE(find_checkpoint(folder_ / "run"));
    for (const fs::path& checkpoint : list_checkpoints(folder_ / "run")) CheckpointReader(checkpoint).verify();

    EXPECT_TRUE(train(config(settings)).end == unbroken.end);
    EXPECT_EQ(history(), history("unbroken"));
    EXPECT_TRUE(checkpoints().front().starts_with("step-")) << "a leftover stays";
  }
  EXPECT_GT(faults, 20);
}

INSTANTIATE_TEST_SUITE_P(Disk, Fault, testing::Bool(), [](const auto& info) { return info.param ? "kill" : "full"; });

using BestFault = Fault;

// The parameter is checkpoint.background. An odd step is saved only as the best, and an even one is due anyway.
TEST_P(BestFault, AKillAtAnyStageLeavesTheBestOfAnUnbrokenRun) {
  const std::string settings = fmt::format(
      "checkpoint.background={} checkpoint.every=2 checkpoint.keep=1 train.steps=5 train.eval_every=1 "
      "optimizer.lr=0.1 data.validation={}",
      GetParam(), folder_.write("scored.txt", "abejqcnefcqjebaxyz").string());
  const auto best = [&](const std::string& output) {
    return JsonField::load(folder_ / output / "summary.json")["best"]["checkpoint"].text();
  };
  train(config(settings, "unbroken"));
  ASSERT_NE(best("unbroken"), "checkpoints/step-5") << "the last one would stay anyway";
  int faults = 0;
  for (;; ++faults) {
    SCOPED_TRACE(faults);
    fs::remove_all(folder_ / "run");
    const auto faulty = [&](World& world) {
      std::atomic<int> calls = 0;
      before_disk_call = [&](const char*) { return calls++ == faults ? raise(SIGKILL) : 0; };
      Engine(config(settings), world).train();
      before_disk_call = {};
      return 0;
    };
    if (run_local_ranks(1, faulty, [](std::string_view) {}) == 0) break;
    train(config(settings));
    EXPECT_EQ(history(), history("unbroken"));
    EXPECT_EQ(best("run"), best("unbroken"));
    CheckpointReader(folder_ / "run" / best("run")).verify();
  }
  EXPECT_GT(faults, 20);
}

INSTANTIATE_TEST_SUITE_P(Slow, BestFault, testing::Bool());

void flip_byte(const fs::path& file, size_t offset) {
  std::string bytes = read_file(file);
  bytes.at(offset) ^= 1;
  std::ofstream(file, std::ios::binary) << bytes;
}

TEST_F(Saving, ADamagedCheckpointIsNamedLeftInPlaceAndPassedOver) {
  const std::string settings = "parallel.data=2 parallel.zero=1 checkpoint.every=2 checkpoint.keep=2";
  const Outcome unbroken = train(config(settings, "unbroken"));
  const std::map<std::string, std::function<void(const fs::path&)>> damages{
      {"rank-00001.safetensors", [](const fs::path& file) { flip_byte(file, fs::file_size(file) - 1); }},
      {"rank-00000.safetensors", [](const fs::path& file) { fs::resize_file(file, fs::file_size(file) / 2); }},
      {"manifest.json", [](const fs::path& file) { flip_byte(file, read_file(file).find("\"samples\": ") + 12); }}};
  for (const auto& [name, damage] : damages) {
    fs::remove_all(folder_ / "run");
    train(config(settings), 4);
    const fs::path file = folder_ / "run/checkpoints/step-4" / name;
    damage(file);
    const std::string damaged = read_file(file);

    EXPECT_TRUE(contains(train(config(settings), 4).log, {file.string(), "resuming after step 2"}));
    const Outcome outcome = train(config(settings));
    EXPECT_TRUE(contains(outcome.log, {"from " + (folder_ / "run/checkpoints/step-4.2").string()}));
    EXPECT_TRUE(outcome.end == unbroken.end);
    EXPECT_EQ(history(), history("unbroken"));
    EXPECT_EQ(checkpoints(), (Names{"step-4", "step-6", "step-8"}));
    EXPECT_TRUE(read_file(file) == damaged);
  }
}

TEST_F(Saving, ARunNeverStartsOverOrGoesBackPastANewerFormat) {
  train(config("checkpoint.every=1"), 2);
  const std::string before = history();
  const fs::path manifest = folder_ / "run/checkpoints/step-2/manifest.json";
  folder_.write(manifest, std::regex_replace(read_file(manifest), std::regex("\"version\": 1"), "\"version\": 99"));
  EXPECT_EQ(Engine(config()).steps_done(), 1) << "the checksum shows that to be damage";
  folder_.write(manifest, std::regex_replace(read_file(manifest), std::regex("\n \"xxh3"), "\n \"other"));
  EXPECT_TRUE(throws<DataError>([&] { Engine{config()}; }, {"step-2", "newer Braid"}));

  for (const char* step : {"step-1", "step-2"}) fs::remove(folder_ / "run/checkpoints" / step / "manifest.json");
  EXPECT_TRUE(
      throws<DataError>([&] { Engine{config()}; }, {"no checkpoint there can be read", "step-2/manifest.json"}));
  EXPECT_EQ(history(), before);
}

TEST_F(Saving, AnUnreadableNewerCheckpointNeverCountsAsKept) {
  train(config("checkpoint.keep=1"), 2);
  fs::create_directory_symlink(folder_ / "unmounted", folder_ / "run/checkpoints/step-7");
  train(config("checkpoint.keep=1"), 3);
  EXPECT_EQ(checkpoints(), (Names{"step-3", "step-7"}));
}

TEST_F(Saving, CheckpointsThatCannotBeReachedAreNotTakenForNone) {
  Engine(config()).step();
  fs::create_directory_symlink(folder_ / "unmounted", folder_ / "run/checkpoints");
  EXPECT_TRUE(throws<DataError>([&] { Engine{config()}; }, {"run/checkpoints", "cannot open"}));
  EXPECT_NE(history(), "");
}

TEST_F(Saving, ASecondJobIsKeptOutUntilTheFirstIsGone) {
  std::optional<Engine> first(config());
  first->step();
  EXPECT_TRUE(throws<ConfigError>([&] { Engine{config()}; }, {"in use", fmt::format("process {}", getpid())}));
  first->save();
  first.reset();
  EXPECT_EQ(Engine(config()).steps_done(), 1);
}

TEST_F(Saving, ALackOfDiskSpaceShowsBeforeStepOne) {
  EXPECT_TRUE(throws<ConfigError>([&] { Engine{config("train.steps=2000000000 checkpoint.keep_every=1")}; },
                                  {"free", "2000000000 more checkpoints", "checkpoint.keep"}));
}

TEST_F(Saving, ALackOfMemoryShowsBeforeStepOne) {
  EXPECT_TRUE(throws<DeviceError>([&] { Engine{config("model.hidden=65536 model.layers=100")}; },
                                  {"optimizer", "activations", "are free", "parallel.offload", "parallel.zero"}));
}

TEST_F(Saving, AFolderThatAMachineDoesNotSeeShowsBeforeStepOne) {
  std::string message;
  const auto on_own_disk = [&](World& launched) {
    const fs::path home = folder_.write(fmt::format("machine-{}/file", launched.rank()), "").parent_path();
    fs::current_path(home);
    Config relative = config("parallel.data=2");
    relative.output = "/proc/self/cwd/run";
    const World machine(std::shared_ptr<Store>(launched.store(), [](Store*) {}), 0, 1);
    const Engine engine(relative, machine);
    return 0;
  };
  EXPECT_EQ(run_local_ranks(2, on_own_disk, [&](std::string_view line) { message = line; }), 2);
  EXPECT_TRUE(contains(message, {"rank 1", "does not see", "share"}));
}

// Each takes a process of its own, since a peak never falls.
TEST_F(Saving, LoadingAndExportingHoldNoCopyOfTheState) {
  const std::string model = "model.hidden=1024 model.ffn=4096 model.layers=1 train.global_batch=1 train.steps=2 ";
  const auto peak = [&](const Outcome& outcome) { return outcome.ranks.at(0).peak_rss_bytes; };
  constexpr int64_t weights = 4 * 15 << 20;
  const int64_t training = peak(run(config(model + "checkpoint.enabled=false", "unsaved"), {.keeps_weights = false}));
  EXPECT_LT(peak(run(config(model), {.stop_after = 1, .keeps_weights = false})), training + weights / 4);
  EXPECT_LT(peak(run(config(model), {.keeps_weights = false})), training + weights / 4);
  on_ranks(1, [&](World&) {
    const int64_t idle = peak_rss_bytes();
    export_model(folder_ / "run", folder_ / "model");
    EXPECT_LT(peak_rss_bytes(), idle + weights / 2);
  });
}

}  // namespace
}  // namespace braid::test
