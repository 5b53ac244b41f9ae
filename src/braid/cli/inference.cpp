#include "braid/cli/inference.h"

#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "braid/cli/ranks.h"
#include "braid/cli/terminal.h"

namespace braid::cli {
namespace {

std::string json_number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

int evaluate_rank(const Config& config, const World& world) {
  Progress progress(stderr);
  EngineOptions options{.log = [&](std::string_view line) { progress.print(line); }};
  if (world.rank() == 0) options.on_data_progress = progress.data_callback();
  const Score score = evaluate_model(config, world, options);
  if (world.rank() == 0) {
    print_line(fmt::format(R"({{"loss":{},"perplexity":{},"tokens":{}}})", json_number(score.loss),
                           json_number(std::exp(score.loss)), score.tokens));
  }
  return 0;
}

}  // namespace

int evaluate(const std::string& model, const std::vector<std::string>& settings) {
  std::error_code ignored;
  const bool has_file = !settings.empty() && (settings.front().find('=') == std::string::npos ||
                                              std::filesystem::is_regular_file(settings.front(), ignored));
  std::vector<std::string> arguments{"eval", "--", model};
  arguments.insert(arguments.end(), settings.begin(), settings.end());
  std::optional<TemporaryCache> cache;
  const auto load = [&](bool launched) {
    Config config =
        load_inference_config(model, has_file ? settings.front() : "", {settings.begin() + has_file, settings.end()});
    if (config.data.cache_dir.empty() && !launched) {
      config.data.cache_dir = cache.emplace().path();
      arguments.push_back("data.cache_dir=" + cache->path().string());  // for the ranks that this process starts
    }
    return config;
  };
  return run_on_ranks(load, evaluate_rank, arguments);
}

// The prompt is shown with the first token, so that a refusal prints nothing.
int sample(const std::string& model, const std::vector<std::string>& overrides, const Sampling& sampling) {
  std::string unshown = sampling.chat ? "" : sampling.prompt;
  sample_model(load_inference_config(model, {}, overrides), sampling,
               [&](std::string_view text) { print(std::exchange(unshown, {}).append(text)); });
  print_line(unshown);
  return 0;
}

}  // namespace braid::cli
