#include <braid/plan/search.h>

#include <sstream>

#include <fmt/ranges.h>

#include <braid/config/overrides.h>
#include "core/check.h"
#include "engine/backend/backend.h"
#include "engine/job/earlier_run.h"
#include "io/folders.h"
#include "tools/doctor/machine.h"
#include "tools/plan/layouts.h"
#include "tools/plan/ranking.h"

namespace braid {
namespace {

/// `config` with those of the layout's keys from `source` that pass the filter.
template <class Filter>
Config adopt(Config config, const Config& source, const Filter& wanted) {
  std::vector<std::string> overrides = layout_overrides(source);
  std::erase_if(overrides, [&](std::string_view text) { return !wanted(text.substr(0, text.find('='))); });
  apply_overrides(config, overrides);
  return config;
}

/// The earlier run's layout, unless the ranks, the keys that are set or the memory now rule it out.
std::optional<Config> resumed_layout(const Planner& planner, const Config& earlier, std::optional<int> ranks) {
  const std::set<std::string_view> given = given_layout_keys(planner.config());
  for (const ConfigDifference& difference : differences(planner.config(), earlier)) {
    if (given.contains(difference.key)) return std::nullopt;
  }
  const int size = Layout(earlier.parallel).ranks();
  if (std::ranges::count(ranks ? std::vector{*ranks} : rank_counts(planner), size) == 0) return std::nullopt;
  const Config same = adopt(planner.config(), earlier, [](std::string_view) { return true; });
  try {
    return planner.plan(same).fits() ? std::optional(same) : std::nullopt;
  } catch (const ConfigError&) {
    return std::nullopt;  // it is another model, as the engine will say
  }
}

std::vector<std::string> choose(Config config, const Cluster& cluster, std::optional<int> ranks, const Task& task,
                                const OnSearchProgress& on_progress) {
  follow_copied_run(config);
  const std::optional<EarlierRun> earlier = EarlierRun::find(config);
  if (earlier && !config.train.precision) config.train.precision = earlier->config.train.precision;
  resolve_device(config);
  if (earlier && earlier->step) {
    config.checkpoint.from = earlier->source;  // a plan then takes the model from there, as the run will
    const std::optional<Config> same = resumed_layout(Planner(config, cluster, task), earlier->config, ranks);
    if (same) return layout_overrides(*same);
    if (config.train.reproducible) {  // these decide the rounding
      config = adopt(config, earlier->config, [given = given_layout_keys(config)](std::string_view key) {
        return !given.contains(key) &&
               (key == "parallel.context" || key == "parallel.tensor" || key == "parallel.sequence" ||
                key == "train.micro_batch" || key == "train.feed_forward_tile");
      });
    }
  }
  return layout_overrides(rank_layouts(Planner(config, cluster, task), ranks, 1, on_progress).front().config);
}

Config settle(Config config, const std::vector<std::string>& layout) {
  const auto origins = config.origins;
  apply_overrides(config, layout);
  config.origins = origins;
  config.parallel.automatic = false;
  return config;
}

}  // namespace

std::vector<Plan> search_layouts(const Config& config, const Cluster& cluster, const PlanOptions& options, int count) {
  require<ConfigError>(count > 0 && options.ranks.value_or(1) > 0, "a search needs at least one rank and one layout");
  const Planner planner(config, cluster, options.task);
  std::vector<Plan> plans = rank_layouts(planner, options.ranks, count, options.on_search_progress);
  planner.add_run_costs(plans, options.on_data_progress);
  return plans;
}

Config choose_layout(Config config, const Task& task, const OnSearchProgress& on_progress) {
  if (!config.parallel.automatic) return config;
  const std::vector<std::string> layout = choose(config, cluster_for(config), std::nullopt, task, on_progress);
  return settle(std::move(config), layout);
}

Config choose_layout(Config config, const World& world, const Task& task, const OnSearchProgress& on_progress) {
  if (!config.parallel.automatic) return config;
  std::vector<std::string> layout;
  if (world.rank() == 0) {
    const bool here = config.parallel.cluster.empty();
    layout = choose(config, here ? describe_machines(config.train.device, world) : cluster_for(config), world.size(),
                    task, on_progress);
  }
  std::istringstream lines(world.all_gather("choosing a layout", fmt::format("{}", fmt::join(layout, "\n"))).front());
  layout.clear();
  for (std::string line; std::getline(lines, line);) layout.push_back(line);
  return settle(std::move(config), layout);
}

}  // namespace braid
