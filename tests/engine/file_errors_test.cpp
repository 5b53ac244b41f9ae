// Each call on a file fails in turn, as on a disk that is failing, is full or has no locks.

#include <atomic>
#include <set>

#include "engine/checkpoint/checkpoint_reader.h"
#include "engine/checkpoint/history.h"
#include "tests/engine/faulty_disk.h"
#include "tests/engine/runs.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

class FileErrors : public Runs, public testing::WithParamInterface<int> {
 protected:
  /// Runs `action` while its call number `fault`, from 1, fails. Returns whether it got that far.
  bool inject(int fault, const std::function<void()>& action) {
    std::atomic<int> countdown = fault;
    before_file_call = [&](std::string_view call, const std::string& path) {
      if (!path.starts_with(folder_.path().string()) || --countdown != 0) return 0;
      calls_.emplace(call);
      story_ = fmt::format("{} of {}", call, path);
      return GetParam();
    };
    failed_ = false;
    try {
      action();
    } catch (const std::exception& error) {
      failed_ = true;
      story_ += fmt::format(", which gave: {}", error.what());
    }
    before_file_call = {};
    return countdown <= 0;
  }

  /// Contents by path, of all that is below a folder.
  static std::map<fs::path, std::string> contents(const fs::path& folder) {
    std::map<fs::path, std::string> files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
      files[entry.path().lexically_relative(folder)] = entry.is_directory() ? "" : read_file(entry);
    return files;
  }

  std::set<std::string> calls_;
  std::string story_;
  bool failed_ = false;
};

TEST_P(FileErrors, NeverLoseOrCondemnACheckpointInResumingAndSaving) {
  const std::string settings =
      "model.layers=1 model.hidden=8 model.ffn=8 optimizer.name=sgd optimizer.momentum=0 checkpoint.every=1 "
      "checkpoint.keep=2 checkpoint.background=false train.steps=";
  Engine(config(settings + "2", "begun")).train();
  const auto start_over = [&] {
    fs::remove_all(folder_ / "run");
    fs::copy(folder_ / "begun", folder_ / "run", fs::copy_options::recursive);
  };
  const auto go_on = [&, longer = config(settings + "3 checkpoint.keep=1")] {
    Engine engine(longer);
    EXPECT_GE(engine.steps_done(), 2) << story_;
    engine.train();
  };
  const auto result = [&] { return history() + read_file(folder_ / "run/checkpoints/step-3/rank-00000.safetensors"); };
  start_over();
  go_on();
  const std::string expected = result();
  const std::string before = read_file(folder_ / "run/checkpoints/step-2/rank-00000.safetensors");

  for (int fault = 1; start_over(), inject(fault, go_on); ++fault) {
    SCOPED_TRACE(story_);
    ASSERT_TRUE(read_file(folder_ / "run/checkpoints/step-2/rank-00000.safetensors") == before);
    for (const fs::path& checkpoint : list_checkpoints(folder_ / "run")) {
      ASSERT_FALSE(is_present(checkpoint / damage_marker));
      CheckpointReader(checkpoint).verify();
    }
    if (failed_) go_on();
    ASSERT_TRUE(result() == expected);
    ASSERT_TRUE(is_present(folder_ / "run/checkpoints/step-2" / milestone_marker)) << "it was the run's last";
  }
  for (const char* call :
       {"flock", "fsync", "lstat", "mkdir", "open", "pread", "readdir", "rename", "unlinkat", "write"})
    EXPECT_TRUE(calls_.contains(call)) << call;
}

TEST_P(FileErrors, LeaveAnExportWholeOrAbsentAndItsRunAsItWas) {
  Engine(config("model.layers=1 optimizer.name=sgd optimizer.momentum=0 train.steps=1")).train();
  const auto run = contents(folder_ / "run");
  const fs::path out = folder_ / "exports/out";
  const auto export_run = [&] { export_model(folder_ / "run", out); };
  export_run();
  const auto expected = contents(out);
  for (const bool exists : {false, true}) {
    const auto start_over = [&] {
      fs::remove_all(out.parent_path());
      if (exists) fs::create_directories(out);
    };
    for (int fault = 1; start_over(), inject(fault, export_run); ++fault) {
      SCOPED_TRACE(story_);
      if (failed_ && !is_present(out / "config.json")) export_run();
      auto files = contents(out);
      std::erase_if(files, [](const auto& file) { return file.first.string().starts_with(".out."); });  // not removable
      ASSERT_TRUE(files == expected);
    }
  }
  EXPECT_TRUE(contents(folder_ / "run") == run);
  EXPECT_TRUE(calls_.contains("pread") && calls_.contains("flock") && calls_.contains("rename"));
}

std::string name_error(const testing::TestParamInfo<int>& info) { return strerrorname_np(info.param); }

INSTANTIATE_TEST_SUITE_P(Injected, FileErrors, testing::Values(EIO), name_error);
INSTANTIATE_TEST_SUITE_P(Slow, FileErrors, testing::Values(ENOSPC, ENOLCK), name_error);

}  // namespace
}  // namespace braid::test
