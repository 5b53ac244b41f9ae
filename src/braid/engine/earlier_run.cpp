#include "braid/engine/earlier_run.h"

#include <algorithm>

#include "braid/checkpoint/history.h"
#include "braid/checkpoint/manifest.h"
#include "braid/core/check.h"
#include "braid/core/folders.h"
#include "braid/telemetry/run_folder.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

// The paths of the data and the tokenizer are here since the samples are compared instead.
constexpr std::array free_keys{"output",
                               "data.train",
                               "data.validation",
                               "data.tokenizer",
                               "data.cache_dir",
                               "train.micro_batch",
                               "train.device",
                               "train.attention",
                               "train.recompute",
                               "train.threads",
                               "train.eval_every",
                               "train.max_minutes",
                               "train.noise_every",
                               "data.overlong"};

bool may_change(std::string_view key, const Config& before, const Job& job) {
  if (key == "train.steps" || key == "train.epochs") return job.config.train.steps >= job.steps_of(before.train);
  if (key == "data.packing") return !before.data.packing && !job.packs_documents();  // a run from before that key
  if (key == "model.from") return !before.model.from.empty() && !is_present(before.model.from);  // it was moved
  return key.starts_with("parallel.") || key.starts_with("checkpoint.") || key.starts_with("telemetry.") ||
         std::ranges::count(free_keys, key) > 0;
}

[[noreturn]] void refuse(const Config& config, std::string_view name) {
  fail<ConfigError>(
      "{}: {} holds {} but no checkpoint to resume from, and earlier results are never overwritten. Set output to "
      "another folder.",
      config.locate("output"), config.output.string(), name);
}

// A run's config.yaml names its folder in full, so after a move it would train from the start in the old place.
void refuse_moved_run(const Config& config) {
  const auto file = config.origins.find("");
  if (file == config.origins.end() || !config.locate("output").starts_with(file->second + ":")) return;
  const fs::path folder = fs::absolute(file->second).parent_path();
  require<ConfigError>(fs::path(file->second).filename() != RunFolder::config_name ||
                           !is_present(folder / RunFolder::metrics_name) || is_present(config.output),
                       "{}: {} is gone, and this file lies in a run's folder. To resume that run, add output={}",
                       config.locate("output"), config.output.string(), folder.string());
}

// A run creates metrics.jsonl first and config.yaml next, so anything else is someone else's.
std::optional<EarlierRun> find_unsaved(const Config& config) {
  const fs::path metrics = config.output / RunFolder::metrics_name;
  const fs::path yaml = config.output / RunFolder::config_name;
  if (is_present(config.output / RunFolder::summary_name)) refuse(config, RunFolder::summary_name);
  if (!is_present(yaml)) {
    if (is_present(metrics) && File::open(metrics).size() > 0) refuse(config, RunFolder::metrics_name);
    return std::nullopt;
  }
  if (!is_present(metrics)) refuse(config, RunFolder::config_name);
  return EarlierRun{yaml, load_config(yaml)};
}

}  // namespace

std::optional<EarlierRun> EarlierRun::find(const Config& config) {
  if (config.output.empty()) return std::nullopt;
  require<ConfigError>(!is_present(config.output / manifest_name), "{}: {} is a checkpoint. Give the run's folder.",
                       config.locate("output"), config.output.string());
  refuse_moved_run(config);
  const std::vector<fs::path> checkpoints = list_checkpoints(config.output);
  if (checkpoints.empty()) return find_unsaved(config);
  for (const fs::path& folder : checkpoints) {
    try {
      return EarlierRun{folder, parse_config(read_manifest(folder / manifest_name).info.config, folder.string()), true};
    } catch (const NewerFormat&) {
      throw;
    } catch (const DataError&) {
      continue;  // restore() reports it
    }
  }
  return std::nullopt;
}

void EarlierRun::require_continued_by(const Job& job) const {
  const Config& resolved = job.config;
  std::string changes;
  for (const auto& [key, before, now] : differences(config, resolved)) {
    if (may_change(key, config, job)) continue;
    changes += fmt::format("{}{} was {} and is now {}", changes.empty() ? "" : "; ", key, before, now);
  }
  require<ConfigError>(changes.empty(), "{}: this is not the run of {}: {}. {}", resolved.locate("output"),
                       source.string(), changes, how_to_branch);
}

}  // namespace braid
