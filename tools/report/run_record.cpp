#include "tools/report/run_record.h"

#include <fstream>

#include <nlohmann/json.hpp>

#include "core/check.h"
#include "engine/telemetry/run_folder.h"
#include "io/folders.h"
#include "io/json.h"

namespace braid::report {
namespace {

namespace fs = std::filesystem;

fs::path find_run_folder(const fs::path& path) {
  std::error_code error;
  fs::path folder = fs::canonical(path, error);
  require<DataError>(!error, "{}: {}. Give a run's folder.", path.string(), error.message());
  require<DataError>(is_folder(folder), "{} is a file. Give a run's folder.", path.string());
  if (folder.parent_path().filename() == "checkpoints" && !is_present(folder / RunFolder::metrics_name)) {
    folder = folder.parent_path().parent_path();
  }
  require<DataError>(is_present(folder / RunFolder::metrics_name), "{} is not a run's folder: it has no {}",
                     path.string(), RunFolder::metrics_name);
  return folder;
}

// The last line may be half written, and a machine's crash can leave zeros in place of others.
void read_steps(RunRecord& run) {
  const File file = File::open(run.folder / RunFolder::metrics_name);  // says why, if it cannot be read
  std::ifstream lines(file.path());
  int64_t number = 0;
  int64_t garbled = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    try {
      const StepMetrics metrics = RunFolder::parse(line);
      const int64_t before = run.steps.empty() ? 0 : run.steps.back().step;
      require<DataError>(metrics.step > before, "its step {} follows step {}", metrics.step, before);
      run.steps.push_back(metrics);
    } catch (const DataError& error) {
      const bool torn = lines.eof() && line.starts_with('{') && !nlohmann::json::accept(line);
      const bool zeroed = !run.steps.empty() && line.find('\0') != std::string::npos;
      require<DataError>(torn || zeroed, "{}:{}: {}. Correct or remove that line.", file.path().string(), number,
                         error.what());
      garbled += zeroed ? 1 : 0;
    }
  }
  if (garbled == 0) return;
  run.notes.push_back(
      fmt::format("left out {} of the lines of {}, which a crash has garbled", garbled, RunFolder::metrics_name));
}

void read_summary(RunRecord& run) {
  const JsonField summary = JsonField::load(run.folder / RunFolder::summary_name);
  run.status = summary["status"].text();
  if (summary["best"].present()) run.best_checkpoint = summary["best"]["step"].integer();
  run.memory.clear();
  for (const JsonField& rank : summary["ranks"].items()) {
    BytesByCategory& bytes = run.memory.emplace_back();
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = rank["bytes"][std::string(category_names[i])].integer();
  }
}

}  // namespace

RunRecord RunRecord::load(const fs::path& path) {
  RunRecord run{find_run_folder(path)};
  read_steps(run);
  if (const fs::path file = run.folder / RunFolder::config_name; is_present(file)) run.config = load_config(file);
  if (const fs::path file = run.folder / Profile::file_name; is_present(file) && File::open(file).size() > 0) {
    run.profile = Profile::load(file);
    run.stragglers = find_stragglers(*run.profile);
    for (const RankFacts& rank : run.profile->ranks) run.memory.push_back(rank.bytes);
  }
  if (is_present(run.folder / RunFolder::summary_name)) read_summary(run);
  return run;
}

}  // namespace braid::report
