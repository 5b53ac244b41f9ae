#include "braid/telemetry/run_folder.h"

#include <nlohmann/json.hpp>

#include "braid/core/check.h"

namespace braid {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;  // writes floats that round-trip, and null for those that are not finite

// Creating this file is what claims the folder, so of two jobs that start together one fails.
File claim(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  require<ConfigError>(!error, "output: cannot create the folder {}: {}", folder.string(), error.message());
  try {
    return File::create(folder / "metrics.jsonl");
  } catch (const Error& failure) {
    fail<ConfigError>("{}. Choose another output.", failure.what());
  }
}

}  // namespace

std::optional<std::string> RunFolder::earlier_result(const fs::path& folder) {
  for (const char* name : {"checkpoints", "metrics.jsonl", "summary.json", "config.yaml"}) {
    std::error_code unreadable;
    if (fs::exists(fs::symlink_status(folder / name, unreadable))) return name;
  }
  return std::nullopt;
}

RunFolder::RunFolder(const fs::path& folder, std::string_view config_yaml) : folder_(folder), metrics_(claim(folder)) {
  File::create(folder / "config.yaml").append(config_yaml);
}

void RunFolder::append(const StepMetrics& metrics) {
  Json line{{"step", metrics.step}, {"loss", metrics.loss},     {"grad_norm", metrics.grad_norm},
            {"lr", metrics.lr},     {"step_s", metrics.step_s}, {"tokens_per_s", metrics.tokens_per_s}};
  if (metrics.skipped) line["skipped"] = true;
  if (metrics.val_loss) line["val_loss"] = *metrics.val_loss;
  metrics_.append(line.dump() + "\n");
}

std::string RunFolder::summarise(const RankUsage& usage) {
  Json rank{{"rank", usage.rank},
            {"peak_bytes", usage.memory.peak_bytes},
            {"peak_rss_bytes", usage.peak_rss_bytes},
            {"bytes_sent", usage.bytes_sent},
            {"offloaded_bytes", usage.memory.offloaded_bytes}};
  for (size_t i = 0; i < category_names.size(); ++i) {
    rank["bytes"][std::string(category_names[i])] = usage.memory.at_peak[i];
  }
  return rank.dump();
}

void RunFolder::finish(int64_t steps, int64_t skipped_steps, std::span<const std::string> ranks) {
  Json summary{{"status", "done"}, {"steps", steps}, {"skipped_steps", skipped_steps}};
  for (const std::string& rank : ranks) summary["ranks"].push_back(Json::parse(rank));
  metrics_.flush();
  File::create(folder_ / "summary.json").append(summary.dump(2) + "\n");
}

}  // namespace braid
